"""Row sums, and their inverses with the inverse of zero taken as zero."""
import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..compat import has_values, in_script, is_eager, never, require
from ..kernels.csr import HUB_ENTRIES
from ..signals import working_dtype
from .formats import fill_weights, oriented, to_edges


def graph_degrees(x: Tensor, node_dim: int, graph: Adj, edge_weight: OptTensor,
                  flow: str) -> Tensor:
    """A's row sums, on a graph that an operator has accepted."""
    num_nodes = x.size(node_dim)
    edge_index, edge_weight = to_edges(graph, edge_weight, num_nodes)
    weight = fill_weights(edge_index, edge_weight, working_dtype(x))
    return row_sums(oriented(edge_index.long(), flow), weight, num_nodes)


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
    return is_eager() and (value.numel() <= HUB_ENTRIES or (
        value.stride(0) == 0 and value.numel() < 2**24 - 2
        and not value.is_meta and bool(value[0] == 1)))


def for_long_sums(values: Tensor) -> Tensor:
    """In float64 where the device has it: float32 stops counting at 2^24."""
    if values.dtype == torch.float32 and (values.is_cpu or values.is_cuda):
        return values.double()
    return values


def inverse(degree: Tensor) -> Tensor:
    require(degree.abs() != float('inf'),
            "A node's degree overflows. Scale the edge weights down")
    is_zero = degree == 0
    # Masking before the division too keeps the gradient finite.
    return degree.masked_fill(is_zero, 1).reciprocal().masked_fill(is_zero, 0)


def inverse_sqrt(degree: Tensor) -> Tensor:
    if _is_surely_positive(degree):
        return degree.rsqrt()
    require(
        (degree >= 0) & (degree != float('inf')),
        "A node's degree is negative or overflows, so it has no square root. "
        "Use non-negative, moderate edge weights, or the matrix "
        "'adjacency', 'laplacian' or 'random_walk'")
    is_zero = degree == 0
    return torch.rsqrt(degree.masked_fill(is_zero, 1)).masked_fill(is_zero, 0)


def scale_both_ends(source: Tensor, target: Tensor, edge_weight: Tensor,
                    scale: Tensor) -> Tensor:
    # The scales multiply first, so that a symmetric A stays so to the bit.
    return edge_weight * (scale.index_select(0, source) *
                          scale.index_select(0, target))


@in_script(never)
def _is_surely_positive(degree: Tensor) -> bool:
    """One reduction that spares small graphs eight masking steps."""
    if not has_values(degree) or degree.numel() == 0:
        return False
    lowest, highest = torch.aminmax(degree.detach())
    return lowest.item() > 0 and highest.item() < float('inf')
