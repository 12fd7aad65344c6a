"""P on one graph, as an object that multiplies node features."""
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from ..backends import backend_for
from ..backends.csr import HUB_ENTRIES, for_long_sums, index_dtype
from ..backends.reference import add_into
from ..compat import has_values, in_script, is_eager, nothing
from . import autograd, pagerank
from .autograd import Sparse
from .prepared import PreparedGraph

FEW_ENTRIES = 2**14
# Maps x, the edges and their weights to the sums of the messages.
Send = Callable[[Tensor, Tensor, Tensor], Tensor]


class Operator(ABC):
    """A square matrix S. Its methods take dense features of 32 or 64 bits.

    With ``transforms_first``, a layer always applies its weights before S.
    """
    transforms_first = False

    @property
    def requires_grad(self) -> bool:
        """Whether S may need a gradient, for which a product keeps its x."""
        return True

    @abstractmethod
    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        """Returns ``S @ x + add`` in new memory."""

    def shifted(self, shift: Tensor) -> 'Operator':
        """Returns ``S + diag(shift)``, for a shift shaped to multiply x."""
        return Shifted(self, shift)

    def fused_layer(self, x: Tensor, weight: Tensor,
                    bias: OptTensor) -> OptTensor:
        """Returns ``S @ x @ weight.T + bias``, if one step is the faster way.
        """
        return None

    def powers(self, x: Tensor, K: int) -> Iterator[Tensor]:
        """Yields ``S^k @ x`` for k from 0 to K."""
        yield x
        for _ in range(K):
            x = self.apply(x)
            yield x

    def polynomial(self, theta: Tensor, x: Tensor) -> Tensor:
        """Returns the sum of ``theta[k] * S^k @ x``."""
        factors = theta.unbind(0)
        return self.horner(lambda k: x, len(factors) - 1, factors)

    def horner(self, term: Callable[[int], OptTensor], K: int,
               theta: Sequence[Tensor] = (), add: OptTensor = None) -> Tensor:
        """Returns ``add`` plus the sum of ``theta[k] * S^k @ term(k)``.

        It holds one term at a time. Any but the last may be ``None``.
        """
        out = term(K)
        assert out is not None
        if theta:
            out = theta[K] * out
        for k in reversed(range(K)):
            if k > 0 and not theta and (torch.is_grad_enabled()
                                        or not is_eager()):
                out = self.apply(out, term(k))  # Autograd sees one step.
            else:
                out = self.apply(out, add if k == 0 else None)
                out = _accumulate(out, term(k), theta[k] if theta else None)
        return plus(out, add) if K == 0 else out


class SparseOperator(Operator):
    """``matrix + diag(shift)`` by a backend's kernels, on real [N, F]."""
    def __init__(self, matrix: Sparse, shift: OptTensor = None) -> None:
        self.matrix, self.shift = matrix, shift
        # In an eager call with fixed values, several steps can run as one.
        self.fixed_graph: PreparedGraph | None = None
        if isinstance(graph := matrix.graph, PreparedGraph):
            self.fixed_graph = graph if matrix.values is None else None
            # On a small graph, this order takes the fewest launches.
            self.transforms_first = (not graph.is_cached
                                     and graph.num_entries <= FEW_ENTRIES)

    @property
    def requires_grad(self) -> bool:
        return any(part is not None and part.requires_grad
                   for part in (self.matrix.values, self.shift))

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        if add is not None and add.element_size() < x.element_size():
            add = add.to(x.dtype)  # The kernels take one dtype.
        if self.fixed_graph is None:
            return autograd.spmm(self.matrix, x, self._shift_for(x), add)
        return autograd.layer(backend_for(x), self.fixed_graph, x, None,
                              self._shift_for(x), add)

    def shifted(self, shift: Tensor) -> Operator:
        return SparseOperator(
            self.matrix, shift if self.shift is None else shift + self.shift)

    def fused_layer(self, x: Tensor, weight: Tensor,
                    bias: OptTensor) -> OptTensor:
        # It keeps x, which `GCNConv` does only for the weight's gradient.
        if self.fixed_graph is None or (torch.is_grad_enabled()
                                        and not weight.requires_grad):
            return None
        backend = backend_for(x)
        inputs = (self.fixed_graph, x, weight, self._shift_for(x), bias)
        return (autograd.layer(backend, *inputs)
                if backend.fuses_layer(*inputs) else None)

    def polynomial(self, theta: Tensor, x: Tensor) -> Tensor:
        shift = self._shift_for(x)
        if (self.fixed_graph is None or shift is None
                or (shift.numel() != 1 and torch.is_grad_enabled())):
            return super().polynomial(theta, x)
        return autograd.polynomial(backend_for(x), self.fixed_graph, shift,
                                   theta, x)

    def _shift_for(self, x: Tensor) -> OptTensor:
        shift = self.shift
        return (shift if shift is None or shift.dtype == x.dtype else
                shift.to(x.dtype))


class MessageOperator(Operator):
    """A message on each edge, which any device and recorder can follow.

    The edges stay in the caller's order, as explainers go by position. The
    ``shift`` is the diagonal, shaped to multiply the features.
    """
    transforms_first = True  # Hooks then see the messages of `GCNConv`.

    def __init__(self, edge_index: Tensor, edge_weight: Tensor, shift: Tensor,
                 send: Send) -> None:
        self.edge_index, self.edge_weight = edge_index, edge_weight
        self.shift, self.send = shift, send

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        sums = self.send(x, self.edge_index, self.edge_weight)
        out = self.shift * x  # The gradient of `addcmul` takes one more pass.
        if not is_eager():
            return plus(out + sums, add)
        return add_into(out.add_(sums), add, None)

    def shifted(self, shift: Tensor) -> Operator:
        return MessageOperator(self.edge_index, self.edge_weight,
                               self.shift + shift.to(self.shift.dtype),
                               self.send)


class Shifted(Operator):
    def __init__(self, base: Operator, shift: Tensor) -> None:
        self.base, self.shift = base, shift
        self.transforms_first = base.transforms_first

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        return self.base.apply(x, add) + self.shift.to(x.dtype) * x


class Batched(Operator):
    """Gives an operator on real [N, F] any batch of signals, complex too."""
    def __init__(self, base: Operator, node_dim: int) -> None:
        self.base, self.node_dim = base, node_dim

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        if x.is_complex():
            return plus(torch.complex(self.apply(x.real), self.apply(x.imag)),
                        add)
        rows = x.movedim(self.node_dim, 0)
        out = self.base.apply(rows.flatten(1))
        return plus(out.view_as(rows).movedim(0, self.node_dim), add)


class PageRank(Operator):
    """``t (I - (1 - t) base)^-1``, applied by iteration."""
    def __init__(self, base: Operator, teleport: float) -> None:
        self.base, self.teleport = base, teleport
        self.transforms_first = base.transforms_first

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        base = self.base
        if isinstance(base, SparseOperator):
            # The backward pass needs `out` as it is.
            out = autograd.solve(base.matrix, x, base.shift, self.teleport)
            return out.clone() if add is None else out + add
        return plus(pagerank.iterate(base.apply, x, self.teleport), add)


def plus(out: Tensor, add: OptTensor) -> Tensor:
    return out if add is None else out + add


def _accumulate(out: Tensor, term: OptTensor, factor: OptTensor) -> Tensor:
    if term is None:
        return out
    if not is_eager():  # `vmap` may have batched the term alone.
        return out + (term if factor is None else factor * term)
    return add_into(out, term, factor)


def sum_messages(messages: Tensor, index: Tensor, num_nodes: int | None,
                 dim: int, is_iterated: bool) -> Tensor:
    """In float64 where a hub or an iteration would compound the rounding."""
    terms = for_long_sums(messages) if is_iterated else messages
    if num_nodes is not None and terms.dim() == 2 and is_eager():
        # Its gradient copies whole rows, where `scatter`'s gathers each value.
        sums = terms.new_zeros(num_nodes, terms.size(1))
        sums.index_add_(0, index, terms)
    else:
        sums = scatter(terms, index, dim, num_nodes)
    if num_nodes is not None and not is_iterated:
        _sum_hubs_again(sums, messages, index, dim)
    return sums.to(messages.dtype)


@in_script(nothing)
def _sum_hubs_again(sums: Tensor, messages: Tensor, index: Tensor,
                    dim: int) -> None:
    """Only their messages need float64. That changes no gradient."""
    if (is_hub := _find_hubs(index, sums.size(dim))) is None:
        return
    positions = is_hub[index].nonzero()[:, 0]
    hubs, ranks = index[positions].unique(return_inverse=True)
    terms = for_long_sums(messages.detach().index_select(dim, positions))
    exact = scatter(terms, ranks, dim, len(hubs))
    sums.detach().index_copy_(dim, hubs, exact.to(sums.dtype))


def has_hub(target: Tensor, num_nodes: int) -> bool:
    return _find_hubs(target, num_nodes) is not None


def _find_hubs(target: Tensor, num_nodes: int) -> OptTensor:
    """A mask of the hubs, if the edges can be read and have any."""
    if not has_values(target) or target.numel() <= HUB_ENTRIES:
        return None
    # On an accelerator, `bincount` would read back the bounds first.
    # In torch 2.8, MPS cannot add int64 by index.
    one = target.new_ones(1, dtype=index_dtype(target.numel()))
    is_hub = one.new_zeros(num_nodes).index_add_(
        0, target, one.expand_as(target)) > HUB_ENTRIES
    return is_hub if is_hub.any() else None
