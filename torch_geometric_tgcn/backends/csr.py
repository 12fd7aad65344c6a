"""The two layouts in which a kernel reads a sparse matrix."""
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.index import ptr2index
from torch_geometric.typing import OptTensor

# float32 loses a digit for each tenfold of terms that it adds one by one.
# It keeps four over the row of a node that is no hub, and six over a run.
HUB_ENTRIES, MAX_RUN = 2**14, 256
MAX_MESSAGE_VALUES = 2**26  # No more messages than these exist at one time.


def index_dtype(*sizes: int) -> torch.dtype:
    """The narrowest dtype that can count up to each of ``sizes``."""
    return torch.int32 if max(sizes) < 2**31 else torch.int64


def for_long_sums(values: Tensor) -> Tensor:
    """In float64 where the device has it: float32 stops counting at 2^24."""
    if values.dtype == torch.float32 and (values.is_cpu or values.is_cuda):
        return values.double()
    return values


class Coo(NamedTuple):
    """Unsorted entries. Without ``value``, each is 1."""
    row: Tensor
    col: Tensor
    value: OptTensor
    offsets: OptTensor = None  # They let one kernel gather and weigh.

    def with_offsets(self) -> 'Coo':
        if self.value is None or self.value.is_mps:  # It may lack the op.
            return self
        return self._replace(offsets=torch.arange(
            len(self.col), dtype=self.col.dtype, device=self.col.device))

    def blocks(self, width: int) -> Iterator['Coo']:
        size = max(MAX_MESSAGE_VALUES // max(width, 1), 1)
        if len(self.col) <= size:
            yield self
            return
        for start in range(0, len(self.col), size):
            part = slice(start, start + size)
            value = None if self.value is None else self.value[part]
            yield Coo(self.row[part], self.col[part], value).with_offsets()

    def messages(self, x: Tensor) -> Tensor:
        _, col, value, offsets = self
        if offsets is not None and x.numel() and col.numel():
            return torch.embedding_bag(x, col, offsets,
                                       per_sample_weights=value)[0]
        messages = x.index_select(0, col)
        return messages if value is None else messages.mul_(value[:, None])


@dataclass
class Plans:
    """What kernels work out once for all matrices of a sparsity pattern."""
    runs: list[Tensor] | None = None
    triton_stages: list[Any] | None = None
    num_products: int = 0


class Csr(NamedTuple):
    """Compressed rows in memory of their own. Repeated entries add up."""
    rowptr: Tensor
    col: Tensor
    value: Tensor
    plans: Plans
    hubs: list[int]
    kept_order: bool = False  # The entries came row by row.
    has_increasing_columns: bool = False

    @staticmethod
    def of(rowptr: Tensor, col: Tensor, value: Tensor, has_hub: bool,
           **findings: bool) -> 'Csr':
        hubs = ((rowptr.diff() > HUB_ENTRIES).nonzero()[:, 0].tolist()
                if has_hub else [])
        return Csr(rowptr, col, value, Plans(), hubs, **findings)

    def row(self) -> Tensor:
        return ptr2index(self.rowptr, self.col.numel())

    def runs(self) -> list[Tensor]:
        """Pointers that sum each row in stages, of short runs each.

        The first points into the entries, and each other into the sums of the
        stage before. With short rows, ``rowptr`` is the only one.
        """
        if self.plans.runs is None:
            stages, ptr = [], self.rowptr
            while len(ptr) > 1 and ptr.diff().max() > MAX_RUN:
                counts = (ptr.diff() - 1).clamp(min=0) // MAX_RUN + 1
                first = torch.cat([ptr[:1], counts.cumsum(0, dtype=ptr.dtype)])
                row = ptr2index(first)
                rank = torch.arange(len(row), dtype=ptr.dtype,
                                    device=ptr.device) - first[row]
                stages.append(torch.cat([ptr[row] + MAX_RUN * rank, ptr[-1:]]))
                ptr = first
            self.plans.runs = [*stages, ptr]
        return self.plans.runs

    def equals(self, other: 'Csr') -> bool:
        pairs = zip(self[:3], other[:3], strict=True)
        if self.col.is_cpu:
            return all(torch.equal(a, b) for a, b in pairs)
        return bool(torch.stack([(a == b).all() for a, b in pairs]).all())


class Sorted(NamedTuple):
    """Sorted entries, and what the sort has shown of their transpose."""
    csr: Csr
    came_by_column: bool = False
    is_symmetric: bool = False


def csr_tensor(rowptr: Tensor, col: Tensor, value: Tensor,
               shape: tuple[int, ...]) -> Tensor:
    _spend_beta_warning()
    return torch.sparse_csr_tensor(rowptr, col, value, shape,
                                   check_invariants=False)


@cache
def _spend_beta_warning() -> None:
    # torch warns once that CSR is in beta. Our users did not ask for CSR.
    with warnings.catch_warnings():
        warnings.simplefilter('ignore', UserWarning)
        torch.zeros(1, 1, device='cpu').to_sparse_csr()
