"""A matrix that puts off its sort, which a batch's few products never repay.
"""
from typing import Any

from torch import Tensor

from ..csr import Csr


class LazyCsr(Csr):
    """A square matrix with no hub, whose entries stay ``unsorted`` until
    something reads its rows. They must be contiguous, and its own.
    """
    def __init__(self, row: Tensor, col: Tensor, value: Tensor,
                 diagonal: Tensor) -> None:
        self.unsorted: tuple[Tensor, Tensor, Tensor] | None = row, col, value
        self.shape = (diagonal.size(0), diagonal.size(0))
        self.diagonal: Tensor = diagonal
        self.num_entries, self.hubs = value.size(0), []
        self.excess_work = 0  # The multiplications that the host waited for.

    def __getattr__(self, name: str) -> Any:
        if not name.startswith('__'):
            self.sort()
        return object.__getattribute__(self, name)

    def sort(self) -> None:
        if (entries := vars(self).get('unsorted')) is not None:
            row, col, value = entries
            rows = Csr.from_entries(row, col, value, self.shape, self.diagonal)
            vars(self).update(vars(rows), unsorted=None)

    def side(self, transposed: bool) -> Csr:
        if not transposed or (entries := self.unsorted) is None:
            return super().side(transposed)
        return LazyCsr(entries[1], entries[0], entries[2], self.diagonal)

    def is_symmetric(self) -> bool:
        self.sort()
        return super().is_symmetric()
