"""From a graph to its checked edges, and to a matrix's entries on them."""
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.library import custom_op
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor

from ..compat import (
    OP_OPTIONS,
    has_values,
    is_compiled,
    may_hold_any,
    require,
    unless_traced,
)
from .checks import check_graph, check_indices, is_finite
from .formats import fill_weights, to_edges

if TYPE_CHECKING:
    from .base import RepresentingMatrix

NOT_FINITE = (
    "has entries that are not finite on this graph, as when a node's degree is"
    " negative or tiny. Use non-negative, moderate edge weights, or the matrix"
    " 'adjacency', 'laplacian' or 'random_walk'")


def read_edges(graph: Adj, edge_weight: OptTensor, num_nodes: int,
               dtype: torch.dtype,
               fill_value: float | None) -> tuple[Tensor, OptTensor]:
    """As :func:`to_edges`, with ``GCNConv``'s self loops for a ``fill_value``.

    The edges then get other weights, on which our rule for self loops gives
    the result of a ``GCNConv`` that adds loops of that weight.
    """
    edge_index, edge_weight = to_edges(graph, edge_weight, num_nodes)
    if fill_value is None:
        return edge_index, edge_weight
    is_loop = edge_index[0] == edge_index[1]
    if fill_value == 1 and not may_hold_any(is_loop):
        return edge_index, edge_weight
    if has_values(edge_index):
        check_indices(edge_index, num_nodes)

    # Only a node's last loop counts.
    node = edge_index[1].long()
    position = torch.ones_like(node).cumsum(0) * is_loop
    last = node.new_zeros(num_nodes).scatter_reduce(0, node, position, 'amax')
    counts = ~is_loop | (position == last.index_select(0, node))

    weight = fill_weights(edge_index, edge_weight, dtype)
    if isinstance(graph, SparseTensor):  # Loops are replaced.
        return edge_index, weight.masked_fill(is_loop, fill_value) * counts
    if is_torch_sparse_tensor(graph):  # Loops gain the added weight.
        return edge_index, weight + fill_value * (is_loop & counts)
    if edge_weight is None:  # `GCNConv` ignores `improved`; P is scale-free.
        weight = weight * fill_value
    return edge_index, weight * counts


def read_graph(graph: Adj, edge_weight: OptTensor, num_nodes: int,
               dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The checked edges and weights of a graph in any format."""
    return checked_edges(*to_edges(graph, edge_weight, num_nodes), num_nodes,
                         dtype, False)[:2]


def checked_edges(edge_index: Tensor, edge_weight: OptTensor, num_nodes: int,
                  dtype: torch.dtype,
                  for_kernels: bool) -> tuple[Tensor, Tensor, bool]:
    """Returns int64 edges, weights, and whether those are surely moderate."""
    if for_kernels and edge_weight is None:  # One 1 stands for all.
        weight = edge_index.new_ones(1, dtype=dtype).expand(edge_index.size(1))
    else:
        weight = fill_weights(edge_index, edge_weight, dtype)
    given = None if edge_weight is None else weight
    is_moderate = given is None
    if for_kernels or has_values(edge_index):
        is_moderate = check_graph(edge_index, given, num_nodes)
    elif is_compiled():
        edge_index = _checked_copy(
            edge_index, None if given is None else given.detach(), num_nodes)
    return edge_index.long(), weight, is_moderate


def checked_entries(matrix: 'RepresentingMatrix', edge_index: Tensor,
                    edge_weight: Tensor,
                    num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns ``matrix.weights`` of checked edges, in their weights' dtype."""
    name, dtype = type(matrix).__name__, edge_weight.dtype
    edges, value, diagonal = matrix.weights(edge_index, edge_weight, num_nodes)
    _check_entry_shapes(name, edges, value, diagonal, num_nodes)
    value, diagonal = value.to(dtype), diagonal.to(dtype)
    if has_values(edges):
        if edges is not edge_index:
            check_indices(edges, num_nodes)
        if not is_finite(value, diagonal):
            raise ValueError(f"{name} {NOT_FINITE}")
    elif is_compiled():
        require(value.isfinite().all() & diagonal.isfinite().all(),
                f"{name} {NOT_FINITE}")
    return edges, value, diagonal


@custom_op('torch_geometric_tgcn::checked_copy', **OP_OPTIONS)
def _checked_copy(edge_index: Tensor, edge_weight: OptTensor,
                  num_nodes: int) -> Tensor:
    """Whatever uses the copy runs after the checks."""
    check_graph(edge_index, edge_weight, num_nodes)
    return edge_index.clone(memory_format=torch.contiguous_format)


_checked_copy.register_fake(lambda edges, *_: edges.new_empty(edges.shape))


@unless_traced
def _check_entry_shapes(name: str, edges: Tensor, value: Tensor,
                        diagonal: Tensor, num_nodes: int) -> None:
    if not (isinstance(value, Tensor) and isinstance(diagonal, Tensor)
            and edges.dim() == 2 and edges.size(0) == 2
            and value.shape == (edges.size(1), )
            and diagonal.shape == (num_nodes, )):
        raise ValueError(
            f"'{name}.weights' must return tensors of the shapes [2, E], [E] "
            f"and [{num_nodes}]: the edges, their weights and the diagonal")
