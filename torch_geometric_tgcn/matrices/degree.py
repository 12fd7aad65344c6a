"""The degrees of nodes. The inverse of the degree 0 is taken as 0."""
import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..backends.csr import HUB_ENTRIES, for_long_sums
from ..compat import in_script, is_eager, never, require, unless_traced
from ..signals import working_dtype
from .formats import fill_weights, oriented, to_edges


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
    if _are_few(value):
        return start.scatter_add(0, node, value)
    return for_long_sums(start).scatter_add(
        0, node, for_long_sums(value)).to(value.dtype)


@in_script(never)
def _are_few(value: Tensor) -> bool:
    return is_eager() and value.numel() <= HUB_ENTRIES


def inverse(degree: Tensor) -> Tensor:
    return _zero_as_infinite(degree).reciprocal()


def inverse_sqrt(degree: Tensor) -> Tensor:
    return _zero_as_infinite(degree).rsqrt()


def _zero_as_infinite(degree: Tensor) -> Tensor:
    # Masking the inverse instead would make its gradient NaN.
    return degree.masked_fill(degree == 0, float('inf'))


def scale_both_ends(source: Tensor, target: Tensor, edge_weight: Tensor,
                    scale: Tensor) -> Tensor:
    # The scales multiply first, so that a symmetric A stays so to the bit.
    return edge_weight * (scale.index_select(0, source) *
                          scale.index_select(0, target))


def given_degree(degree: OptTensor) -> Tensor:
    if degree is None:
        raise ValueError(
            "With 'normalize=False' the edge weights do not tell the degrees. "
            "Pass 'degree=data.degree', which the matrix transforms store")
    return degree


@unless_traced
def check_degree(degree: Tensor, num_nodes: int) -> None:
    if degree.dim() != 1 or degree.size(0) != num_nodes:
        raise ValueError(f"'degree' must hold one value for each of the "
                         f"{num_nodes} nodes of 'x'")
    require(degree.isfinite(), "'degree' must be finite")


def log_degree(degree: Tensor) -> Tensor:
    """``log(1 + degree)``, mirrored for the degrees of signed graphs."""
    # `abs` and `clamp` would have no slope at 0.
    sign = 1 - 2 * (degree < 0).to(degree.dtype)
    return sign * (sign * degree).log1p()
