"""Row sums, and their inverses with the inverse of zero taken as zero."""
import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..compat import has_values, in_script, is_eager, never, require
from ..kernels.compression import HUB_ENTRIES
from ..signals import working_dtype
from .facts import is_known
from .formats import fill_weights, oriented, to_edges
from .host import value_ranges


def graph_degrees(x: Tensor, node_dim: int, graph: Adj, edge_weight: OptTensor,
                  flow: str) -> Tensor:
    """A's row sums, on a graph that an operator has accepted."""
    num_nodes = x.size(node_dim)
    edge_index, edge_weight = to_edges(graph, edge_weight, num_nodes)
    weight = fill_weights(edge_index, edge_weight, working_dtype(x))
    # Autograd keeps a copy, so that the caller may edit its edges.
    edges = edge_index.to(torch.int64, copy=weight.requires_grad)
    return row_sums(oriented(edges, flow), weight, num_nodes)


def row_sums(edge_index: Tensor, edge_weight: Tensor,
             num_nodes: int) -> Tensor:
    return node_sums(edge_index[1], edge_weight, num_nodes)


def node_sums(node: Tensor, value: Tensor, num_nodes: int) -> Tensor:
    return add_to_nodes(value.new_zeros(num_nodes), node, value)


def add_to_nodes(start: Tensor, node: Tensor, value: Tensor) -> Tensor:
    if _sums_well(value):
        return start.scatter_add(0, node, value)
    return for_long_sums(start).scatter_add(
        0, node, for_long_sums(value)).to(value.dtype)


@in_script(never)
def _sums_well(value: Tensor) -> bool:
    """Whether the terms are few, or are ones that float32 can count."""
    limit = 2**24 - 3 if is_known('ones') else HUB_ENTRIES
    return is_eager() and value.numel() <= limit


def for_long_sums(values: Tensor) -> Tensor:
    """In float64 where the device has it: float32 stops counting at 2^24."""
    if values.dtype == torch.float32 and (values.is_cpu or values.is_cuda):
        return values.double()
    return values


def inverse(degree: Tensor) -> Tensor:
    if not is_known('moderate'):
        require(degree.abs() != float('inf'),
                "A node's degree overflows. Scale the edge weights down")
    return _zero_as_infinite(degree).reciprocal()


def inverse_sqrt(degree: Tensor, has_loops: bool = False) -> Tensor:
    """With ``has_loops``, every node has a self loop."""
    if _is_surely_positive(degree, has_loops):
        return degree.rsqrt()
    if not is_known('moderate'):
        require(
            (degree >= 0) & (degree != float('inf')),
            "A node's degree is negative or overflows, so it has no square "
            "root. Use non-negative, moderate edge weights, or the matrix "
            "'adjacency', 'laplacian' or 'random_walk'")
    return _zero_as_infinite(degree).rsqrt()


def scale_both_ends(source: Tensor, target: Tensor, edge_weight: Tensor,
                    scale: Tensor) -> Tensor:
    # The scales multiply first, so that a symmetric A stays so to the bit.
    both = scale.index_select(0, source) * scale.index_select(0, target)
    return both if is_known('ones') else edge_weight * both


@in_script(never)
def _is_surely_positive(degree: Tensor, has_loops: bool) -> bool:
    """Spares small graphs the masks, where that needs no read-back."""
    if is_known('moderate'):
        return has_loops
    if not (degree.is_cpu and has_values(degree)):
        return False
    lowest, highest = value_ranges(degree)[0]
    return lowest > 0 and highest < float('inf')


def _zero_as_infinite(degree: Tensor) -> Tensor:
    # Masking the inverse instead would make its gradient NaN.
    return degree.masked_fill(degree == 0, float('inf'))
