"""Chooses between the CSR product and ``propagate``, and runs either."""
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse

from ..execution import is_compiled, is_eager
from ..matrices import RepresentingMatrix
from ..matrices.checks import check_edges, check_indices, check_matrix
from ..matrices.degree import row_sums
from ..matrices.formats import fill_weights, to_edges, working_dtype
from ..matrices.gcnconv_rule import gcnconv_weights
from .aggregation import CarefulSum
from .features import has_sparse_layout
from .hops import hop_markers
from .operators import (
    CsrOperator,
    EdgeList,
    Operator,
    constant_matrix,
    csr_operator,
)
from .polynomials import Iteration, PowerSeries
from .signals import along_nodes, check_signal
from .source import CsrSource


class Propagation(MessagePassing):
    """Multiplies node features by a shifted representing matrix.

    Args:
        matrix: What P is.
        order: The highest power of P that a subclass applies.
        **kwargs: Arguments of ``MessagePassing``.
    """
    node_dim: int

    def __init__(self, matrix: RepresentingMatrix, order: int = 1,
                 **kwargs: Any) -> None:
        if (kwargs.setdefault('aggr', 'add') not in ('add', 'sum')
                or kwargs.get('aggr_kwargs')):
            raise ValueError(
                f"A matrix product sums its messages, so 'aggr' must be "
                f"'add', with no 'aggr_kwargs' (got {kwargs['aggr']!r}). For "
                f"a mean, use matrix='random_walk'")
        super().__init__(**kwargs)
        self.order = order
        self.matrix = matrix
        # Above zero, the weight of the loops that a converted `GCNConv` added.
        self._gcnconv_loop_weight = 0

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == 'matrix':
            self._source = CsrSource(value)
            steps = len(value.iteration(symmetric=False))
            self._is_iterated = steps > 0
            # An iteration compounds the rounding of its sums.
            self.aggr_module = CarefulSum(always=self._is_iterated)
            self.num_hops = self.order * (steps - 1 if steps else 1)
            self._further_hops = hop_markers(self.num_hops, self.flow)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.forget_graph()

    def forget_graph(self) -> None:
        """Lets go of the matrix that the last call built."""
        self._source.holder.matrix = None

    def operator(self, x: Tensor, graph: Adj,
                 edge_weight: OptTensor) -> Operator:
        """Returns P on this graph, for :meth:`hop`."""
        if not torch.jit.is_scripting():
            check_signal(x, self.node_dim)
        num_nodes, dtype = x.size(self.node_dim), working_dtype(x)
        edge_index, edge_weight = to_edges(graph, edge_weight, num_nodes)
        if edge_index.device != x.device:
            raise ValueError("'x' and the graph are on different devices. "
                             "Move them to one")
        if self._gcnconv_loop_weight > 0:
            edge_weight = gcnconv_weights(graph, edge_index, edge_weight,
                                          num_nodes, dtype,
                                          float(self._gcnconv_loop_weight))

        if not torch.jit.is_scripting():
            if self._may_use_csr(x):
                return csr_operator(self._source, edge_index, edge_weight,
                                    num_nodes, dtype,
                                    self.flow == 'target_to_source')
        return self._edge_list(edge_index,
                               fill_weights(edge_index, edge_weight, dtype),
                               num_nodes, is_sparse(graph))

    def hop(self, P: Operator, x: Tensor, shift: OptTensor = None,
            add: OptTensor = None) -> Tensor:
        """Returns ``P @ x + shift * x + add``, in at least 32 bits."""
        x = self.widen(x)
        if shift is not None:
            shift = shift.to(x.dtype)
        if not torch.jit.is_scripting():
            if self._is_one_kernel(P, x):
                return P.multiply(x, shift, add)  # type: ignore[union-attr]

        out = self._iterate(P, x) if self._is_iterated else self._step(P, x)
        if shift is not None:
            out = out + shift * x
        return out if add is None else out + add

    def power_series(self, P: Operator, x: Tensor, shift: Tensor,
                     theta: Tensor) -> Tensor:
        """Returns the sum of ``theta[k] * (P + shift)^k @ x``."""
        x = self.widen(x)
        shift, theta = shift.to(x.dtype), theta.to(x.dtype)
        if not torch.jit.is_scripting():
            if self._is_one_kernel(P, x) and shift.numel() == 1:
                matrix = constant_matrix(P)
                if matrix is not None:
                    return PowerSeries.apply(matrix, x, shift, theta)

        terms = theta.unbind(0)
        out = terms[-1] * x
        for k in range(len(terms) - 2, -1, -1):  # Horner's rule.
            out = self.hop(P, out, shift, terms[k] * x)
        return out

    def may_hop_first(self, P: Operator, x: Tensor) -> bool:
        """Whether P may come before the weights.

        Hooks and overridden messages see weighted features, as in
        ``GCNConv``. A sum may overflow the 16 bits that the weights take.
        """
        return (isinstance(P, CsrOperator) and not has_sparse_layout(x)
                and x.dtype == working_dtype(x)
                and not torch.is_autocast_enabled(x.device.type))

    def widen(self, x: Tensor) -> Tensor:
        if has_sparse_layout(x):
            x = x.to_dense()
        return x if x.is_complex() else x.to(working_dtype(x))

    def degrees(self, x: Tensor, graph: Adj, edge_weight: OptTensor) -> Tensor:
        """A's row sums, on a graph that :meth:`operator` has accepted."""
        num_nodes = x.size(self.node_dim)
        edge_index, edge_weight = to_edges(graph, edge_weight, num_nodes)
        weight = fill_weights(edge_index, edge_weight, working_dtype(x))
        return row_sums(self._oriented(edge_index.long()), weight, num_nodes)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        if edge_weight is None:
            return x_j
        return along_nodes(edge_weight, x_j, self.node_dim) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        assert isinstance(adj_t, Tensor)
        rows = x.movedim(self.node_dim, 0)
        out = torch.sparse.mm(adj_t, rows.flatten(1))
        return out.view_as(rows).movedim(0, self.node_dim)

    def has_own_messages(self) -> bool:
        """Whether a subclass has replaced a step of the matrix product."""
        cls = type(self)
        return (cls.message is not Propagation.message
                or cls.aggregate is not Propagation.aggregate
                or cls.update is not Propagation.update
                or 'message' in self.__dict__ or 'aggregate' in self.__dict__
                or 'update' in self.__dict__ or self._overrides_propagate())

    def is_observed(self) -> bool:
        """Whether an explainer or a hook waits for the messages."""
        return bool(
            self.explain or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks or self._message_forward_pre_hooks
            or self._message_forward_hooks or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks or self._wants_fused_step())

    def _may_use_csr(self, x: Tensor) -> bool:
        return (not self.is_observed() and not self.has_own_messages()
                and x.device.type in ('cpu', 'cuda')
                and (is_compiled() or is_eager()))

    def _overrides_propagate(self) -> bool:
        # PyG gives each class a generated `propagate`, in a module so named.
        propagate = type(self).propagate
        return not (propagate is MessagePassing.propagate
                    or propagate.__module__.endswith('_propagate'))

    def _wants_fused_step(self) -> bool:
        return (len(self._message_and_aggregate_forward_pre_hooks) > 0
                or len(self._message_and_aggregate_forward_hooks) > 0
                or type(self).message_and_aggregate
                is not Propagation.message_and_aggregate)

    def _oriented(self, edge_index: Tensor) -> Tensor:
        if self.flow == 'target_to_source':
            return edge_index.flip(0)
        return edge_index

    def _edge_list(self, edge_index: Tensor, edge_weight: Tensor,
                   num_nodes: int, was_sparse: bool) -> EdgeList:
        if not torch.jit.is_scripting():
            checks_values = is_eager() and not edge_index.is_meta
            if checks_values:
                check_edges(edge_index, edge_weight, num_nodes)

        given = self._oriented(edge_index.long())
        edges, value, diagonal = self.matrix.step_weights(
            given, edge_weight, num_nodes)

        if not torch.jit.is_scripting():
            if checks_values:
                check_matrix(type(self.matrix).__name__, edges, value,
                             diagonal, num_nodes)
                check_indices(edges, num_nodes)
            if self.explain and not torch.equal(edges, given):
                raise NotImplementedError(
                    f"{self.matrix} replaces the edges, so a mask on them has"
                    f" no meaning. Apply it as a transform, set "
                    f"'normalize=False', and explain that graph")
        return EdgeList(self._oriented(edges), value.to(edge_weight.dtype),
                        diagonal.to(edge_weight.dtype), was_sparse)

    def _is_one_kernel(self, P: Operator, x: Tensor) -> bool:
        return (isinstance(P, CsrOperator) and not self._is_iterated
                and x.dim() == 2 and not x.is_complex())

    def _iterate(self, P: Operator, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            matrix = constant_matrix(P)
            if matrix is not None and x.dim() == 2 and not x.is_complex():
                steps = self.matrix.iteration(matrix.is_symmetric())
                return Iteration.apply(matrix, False, steps, x)

        out = torch.zeros_like(x)
        for a, _, c in self.matrix.iteration(False):
            out = c * x if a == 0 else a * self._step(P, out) + c * x
        return out

    def _step(self, P: Operator, x: Tensor) -> Tensor:
        """One product with the sparse matrix."""
        if not torch.jit.is_scripting():
            if isinstance(P, CsrOperator):
                rows = x.movedim(self.node_dim, 0)
                columns = rows.flatten(1)
                out = (torch.complex(P.multiply(columns.real),
                                     P.multiply(columns.imag))
                       if x.is_complex() else P.multiply(columns))
                return out.view_as(rows).movedim(0, self.node_dim)
        return self._edge_step(P, x)  # type: ignore[arg-type]

    def _edge_step(self, P: EdgeList, x: Tensor) -> Tensor:
        own = along_nodes(P.diagonal, x, self.node_dim) * x
        if not torch.jit.is_scripting():
            if self.explain:
                # In a subclass, PyG falls back on the parent's generated
                # `propagate`, which ignores the mask.
                return own + MessagePassing.propagate(
                    self, P.edge_index, x=x, edge_weight=P.edge_weight)
            if P.was_sparse and self._wants_fused_step():
                return own + self._fused_step(P, x)
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        return own + self.propagate(P.edge_index, x=x,
                                    edge_weight=P.edge_weight)

    def _fused_step(self, P: EdgeList, x: Tensor) -> Tensor:
        adj_t = torch.sparse_coo_tensor(P.edge_index.flip(0), P.edge_weight,
                                        [P.diagonal.numel()] * 2,
                                        check_invariants=False)
        return self.propagate(adj_t.coalesce(), x=x, edge_weight=None)
