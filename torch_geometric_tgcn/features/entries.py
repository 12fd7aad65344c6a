"""The stored values of sparse features, their dropout and their product."""
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.index import ptr2index
from torch_geometric.typing import OptTensor

from .. import draws
from ..backends.csr import Csr, csr_tensor
from ..compat import is_eager
from ..graph.autograd import Sparse, spmm
from ..graph.prepared import PreparedGraph
from ..signals import working_dtype


def drop(x: Tensor, p: float, by_bytes: bool = False) -> Tensor:
    """Dropout, which on a CPU draws several times as fast as torch's.

    ``by_bytes`` draws 8 bits for a value in place of 32, where those give p
    exactly. It is faster still, but a seed then gives other draws.
    """
    if not (p < 1 and is_eager()):
        return torch.nn.functional.dropout(x, p)
    generator = draws.generator()
    if not x.is_cpu:
        if generator is None:
            return torch.nn.functional.dropout(x, p)
        mask = torch.empty_like(x).bernoulli_(1 - p, generator=generator)
        return x * mask.div_(1 - p)
    size = 1 if by_bytes and 256 * p % 1 == 0 else 4
    # torch's CPU generator takes longer than the rest of an epoch, so it only
    # seeds a faster one.
    seed = int(torch.randint(2**62, (), device='cpu', generator=generator))
    bits = np.random.SFC64(seed).random_raw(x.numel() * size // 8 + 1)
    keep = bits.view(f'u{size}')[:x.numel()] >= int(p * 256**size)
    mask = torch.from_numpy(keep.view(np.uint8)).view(x.shape).to(x.dtype)
    mask.mul_(1 / (1 - p))
    return x * mask if x.requires_grad else mask.mul_(x)


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """The places of torch's CSR or coalesced COO tensor, with other values."""
    if x.layout == torch.sparse_csr:
        return csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
    return torch.sparse_coo_tensor(x.indices(), values, x.shape,
                                   is_coalesced=True, check_invariants=False)


def sparse_linear(pattern: PreparedGraph, values: Tensor, weight: Tensor,
                  bias: OptTensor) -> Tensor:
    """``linear`` of the matrix that has these values in these places."""
    dtype = working_dtype(weight)
    return spmm(Sparse.filled(pattern, values.to(dtype)), weight.t().to(dtype),
                None, bias).to(weight.dtype)


@dataclass(frozen=True, eq=False)
class Entries:
    """A matrix whose values are listed row by row, each place at most once.

    Nothing writes to its tensors, so that many matrices can share them.
    """
    pattern: PreparedGraph
    values: Tensor

    @property
    def csr(self) -> Csr:
        return self.pattern.csr

    def __deepcopy__(self, memo: object) -> 'Entries':
        return self

    @staticmethod
    def of_rows(rowptr: Tensor, col: Tensor, values: Tensor,
                width: int) -> 'Entries':
        row = ptr2index(rowptr, output_size=len(col))
        return Entries(
            PreparedGraph.pattern_of(row, col, (len(rowptr) - 1, width)),
            values)

    @staticmethod
    def stacked(parts: Sequence['Entries']) -> 'Entries':
        counts = torch.cat([part.csr.rowptr.diff() for part in parts])
        return Entries.of_rows(
            _pointers(counts), torch.cat([part.csr.col for part in parts]),
            torch.cat([part.values for part in parts]),
            parts[0].pattern.shape[1])

    def select(self, pick: Callable[[Tensor], Tensor]) -> 'Entries':
        """The rows that ``pick`` takes from a vector with one value each."""
        rowptr = self.csr.rowptr
        starts = pick(rowptr[:-1])
        counts = pick(rowptr[1:]) - starts
        rowptr = _pointers(counts)
        places = (starts - rowptr[:-1]).repeat_interleave(counts)
        places += torch.arange(len(places), device=places.device)
        return Entries.of_rows(rowptr, self.csr.col[places],
                               self.values[places], self.pattern.shape[1])

    def to(self, device: torch.device, dtype: torch.dtype) -> 'Entries':
        # Autograd cannot save values that were made in inference mode.
        values = self.values.to(device, dtype, copy=self.values.is_inference())
        pattern, csr = self.pattern, self.csr
        if values.device == self.values.device:
            return Entries(pattern, values)
        return Entries.of_rows(csr.rowptr.to(device),
                               csr.col.to(device), values,
                               pattern.shape[1])

    def dense(self) -> Tensor:
        out = self.values.new_zeros(self.pattern.shape)
        return out.index_put_((self.csr.row(), self.csr.col),
                              self.values)


def _pointers(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))
