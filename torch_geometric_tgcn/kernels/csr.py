"""Sparse matrices in compressed rows, with their transposes."""
import torch
from torch import Tensor
from torch.distributions.utils import lazy_property
from torch_geometric.index import ptr2index
from torch_geometric.typing import OptTensor

from .. import threads
from ..compat import is_plain
from . import fused
from .compression import (
    HUB_ENTRIES,
    MAX_RUN,
    Findings,
    compress_on_cpu,
    compress_on_device,
)


def index_dtype(*sizes: int) -> torch.dtype:
    """The narrowest dtype that can count up to each of ``sizes``."""
    return torch.int32 if max(sizes) < 2**31 else torch.int64


class Csr:
    """A constant matrix: compressed rows plus an optional dense diagonal.

    It owns its memory. Entries may repeat, and then add up.
    """
    def __init__(self, rowptr: Tensor, col: Tensor, value: Tensor,
                 num_cols: int, diagonal: OptTensor = None) -> None:
        self.rowptr, self.col, self.value = rowptr, col, value
        self.shape = (rowptr.numel() - 1, num_cols)
        self.diagonal, self.num_entries = diagonal, col.numel()
        self.num_products = 0  # Those on a GPU, which repay a better form.
        self.hubs: list[int] = []
        # Whether each row is known to have them, as cuSPARSE asks.
        self.has_increasing_columns = False
        self.kept_order = False  # Whether `from_entries` had no need to sort.
        self._transpose: Csr | None = None
        self._is_own_transpose = False

    @staticmethod
    def from_entries(row: Tensor, col: Tensor, value: Tensor,
                     shape: tuple[int, int],
                     diagonal: OptTensor = None) -> 'Csr':
        matrix, found = _compress(row, col, value, shape, diagonal)
        matrix.kept_order = found.by_row
        # PyG's usual order of edges gives the transpose with no sort.
        if found.mirrored and shape[0] == shape[1]:
            matrix._is_own_transpose = True
        elif found.by_column:
            matrix._transpose = _compress(col, row, value, shape[::-1],
                                          diagonal)[0]
            matrix._transpose.kept_order = True
        return matrix

    @property
    def pattern(self) -> 'Csr':
        """A matrix with the same places, which keeps the facts about them."""
        return self

    def rows(self) -> Tensor:
        count = self.col.numel()
        return threads.run(8 * count, ptr2index, self.rowptr, count)

    # The lock of `functools.cached_property` would hang a forked child.
    @lazy_property
    def runs(self) -> list[Tensor]:
        """Pointers that sum each row in stages, of short runs each.

        The first points into the entries, and each other into the sums of the
        stage before. With short rows, ``rowptr`` is the only one.
        """
        stages, ptr = [], self.rowptr
        while len(ptr) > 1 and ptr.diff().max() > MAX_RUN:
            counts = (ptr.diff() - 1).clamp(min=0) // MAX_RUN + 1
            first = torch.cat([ptr[:1], counts.cumsum(0, dtype=ptr.dtype)])
            row = ptr2index(first)
            rank = torch.arange(len(row), dtype=ptr.dtype,
                                device=ptr.device) - first[row]
            stages.append(torch.cat([ptr[row] + MAX_RUN * rank, ptr[-1:]]))
            ptr = first
        return [*stages, ptr]

    def side(self, transposed: bool) -> 'Csr':
        """The matrix, or its transpose, which is built on first use."""
        if not transposed:
            return self
        if self._transpose is None and not self._is_own_transpose:
            other = _compress(self.col, self.rows(), self.value,
                              self.shape[::-1], self.diagonal)[0]
            if self._equals(other):
                self._is_own_transpose = True
            else:
                self._transpose = other
        return self._transpose or self

    def is_symmetric(self) -> bool:
        """May be false for a symmetric matrix whose rows are not sorted."""
        return self.side(transposed=True) is self

    def _equals(self, other: 'Csr') -> bool:
        if self.shape != other.shape:
            return False
        pairs = [(self.rowptr, other.rowptr), (self.col, other.col),
                 (self.value, other.value)]
        if self.col.is_cpu:
            return all(torch.equal(a, b) for a, b in pairs)
        return bool(torch.stack([(a == b).all() for a, b in pairs]).all())


class FilledCsr(Csr):
    """A pattern filled with values that change from call to call.

    A pattern is a :class:`Csr` whose values are positions in ``entries``.
    """
    def __init__(self, pattern: Csr, entries: Tensor) -> None:
        self._pattern, self.entries = pattern, entries.detach().contiguous()
        value = (self.entries if pattern.kept_order else
                 _take(self.entries, pattern.value))
        super().__init__(pattern.rowptr, pattern.col, value, pattern.shape[1])

    @property
    def pattern(self) -> Csr:
        return self._pattern

    def side(self, transposed: bool) -> Csr:
        if not transposed:
            return self
        if self._transpose is None:
            self._transpose = FilledCsr(self.pattern.side(True), self.entries)
        return self._transpose


def make_pattern(row: Tensor, col: Tensor, shape: tuple[int, int]) -> Csr:
    positions = torch.arange(row.numel(), device=row.device)
    return Csr.from_entries(row, col, positions, shape)


def _compress(row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, ...],
              diagonal: OptTensor) -> tuple[Csr, Findings]:
    dtype = index_dtype(*shape, value.numel())
    if dtype == torch.int32 and fused.sorts(row, col, value):
        rows, found = fused.compress(row, col, value, shape[0])
    else:
        compress = compress_on_cpu if row.is_cpu else compress_on_device
        rows, found = compress(row, col, value, shape, dtype)
    matrix = Csr(rows[0], rows[1], rows[2], shape[1], diagonal)
    matrix.has_increasing_columns = found.increasing
    if found.has_hub:
        matrix.hubs = (rows[0].diff() > HUB_ENTRIES).nonzero()[:, 0].tolist()
    return matrix, found


def _take(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]``. On a CPU, torch shares it among threads only by rows.
    """
    if len(index) < 2**17 or not values.is_cpu or not is_plain(values):
        return values.index_select(0, index)
    out, parts = values.new_empty(len(index)), torch.get_num_threads()
    end = len(index) // parts * parts
    torch.gather(values.expand(parts, -1), 1, index[:end].view(parts, -1),
                 out=out[:end].view(parts, -1))
    out[end:] = values[index[end:]]
    return out
