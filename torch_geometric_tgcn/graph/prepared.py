"""A sparse matrix as the backends take it."""
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..backends import backend_for
from ..backends.csr import Coo, Csr
from ..compat import is_plain


class PreparedGraph:
    """Checked entries plus an optional diagonal: all that a kernel sees.

    It has compressed rows, or on an accelerator unsorted entries until
    :meth:`compress` adds the rows. Its values never change.

    Attributes:
        is_cached: False for a graph that serves one call. That one is never
            sorted, and may hold the caller's own tensors.
        is_static: Whether the user has said that the graph will come back.
        may_have_hub: Whether unsorted entries need their sums in float64.
        excess_work: The multiplications that a sort would have made faster.
        inputs: On an accelerator, copies of what the cache built it from.
        pattern: Its sparsity pattern, if :meth:`with_values` made it.
    """
    coo: Coo
    csr: Csr
    is_cached, is_static, may_have_hub, excess_work = True, False, False, 0
    inputs: list[Tensor]
    pattern: 'PreparedGraph | None' = None
    _values: Tensor

    def __init__(self, entries: Coo | Csr, shape: tuple[int, int],
                 diagonal: OptTensor = None) -> None:
        self.shape, self.diagonal = shape, diagonal
        self.num_entries = entries.col.numel()
        if isinstance(entries, Coo):
            self.coo, self.has_coo, self.is_sorted = entries, True, False
        else:
            self.csr, self.has_coo, self.is_sorted = entries, False, True
        self._transpose: PreparedGraph | None = None
        self._is_symmetric = False

    @staticmethod
    def sort(row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int],
             diagonal: OptTensor = None) -> 'PreparedGraph':
        """Compresses the entries ``[row, col]`` into memory of its own."""
        backend = backend_for(row)
        csr, by_column, is_symmetric = backend.sort(row, col, value, shape)
        graph = PreparedGraph(csr, shape, diagonal)
        # PyG's usual order of edges gives the transpose with no sort.
        if is_symmetric and shape[0] == shape[1]:
            graph._is_symmetric = True
        elif by_column:
            graph._transpose = PreparedGraph(
                backend.sort(col, row, value, shape[::-1]).csr, shape[::-1],
                diagonal)
        return graph

    @staticmethod
    def pattern_of(row: Tensor, col: Tensor,
                   shape: tuple[int, int]) -> 'PreparedGraph':
        """A sparsity pattern, whose values are the entries' positions."""
        positions = torch.arange(row.numel(), device=row.device)
        return PreparedGraph.sort(row, col, positions, shape)

    def compress(self) -> 'PreparedGraph':
        if not self.is_sorted:
            row, col, value, _ = self.coo
            assert value is not None
            self.csr = backend_for(row).sort(row, col, value, self.shape).csr
            self.is_sorted = True
        return self

    def with_values(self, values: Tensor) -> 'PreparedGraph':
        """This pattern, filled with values in the order of its entries."""
        values = values.detach().contiguous()
        if self.is_sorted:
            csr = self.csr
            graph = self._like(csr._replace(
                value=values if csr.kept_order else _take(values, csr.value)))
        else:
            graph = self._like(self.coo._replace(value=values))
        graph.pattern, graph._values = self, values
        return graph

    def t(self) -> 'PreparedGraph':
        """The transpose, which is built on first use unless it is the same."""
        if self._transpose is not None or self._is_symmetric:
            return self._transpose or self
        if self.pattern is not None:
            self._transpose = self.pattern.t().with_values(self._values)
        elif not self.is_sorted:
            row, col, *rest = self.coo
            return self._like(Coo(col, row, *rest))
        else:
            csr, shape = self.csr, self.shape[::-1]
            other = backend_for(csr.col).sort(csr.col, csr.row(), csr.value,
                                              shape).csr
            if shape == self.shape and csr.equals(other):
                self._is_symmetric = True
            else:
                self._transpose = self._like(other._replace(kept_order=False),
                                             shape)
        return self._transpose or self

    def is_symmetric(self) -> bool:
        """May be false for a symmetric matrix whose rows are not in order."""
        return self.is_cached and self.compress().t() is self

    def is_warm(self) -> bool:
        """Whether a step on it reads no value back, as a CUDA graph needs."""
        if not self.is_sorted:
            return True
        sides = [self]
        if torch.is_grad_enabled() and not self._is_symmetric:
            if self._transpose is None:
                return False
            sides.append(self._transpose)
        return not any(side.csr.hubs and side.csr.plans.triton_stages is None
                       for side in sides)

    def _like(self, entries: Coo | Csr,
              shape: tuple[int, int] | None = None) -> 'PreparedGraph':
        other = PreparedGraph(entries, shape or self.shape, self.diagonal)
        other.is_cached, other.is_static = self.is_cached, self.is_static
        other.may_have_hub = self.may_have_hub
        return other


def _take(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]``, which torch shares among threads only by rows."""
    if len(index) < 2**17 or not values.is_cpu or not is_plain(values):
        return values.index_select(0, index)
    out, parts = values.new_empty(len(index)), torch.get_num_threads()
    end = len(index) // parts * parts
    torch.gather(values.expand(parts, -1), 1, index[:end].view(parts, -1),
                 out=out[:end].view(parts, -1))
    out[end:] = values[index[end:]]
    return out
