"""Checks of counts, and of a graph's values."""
import math
from numbers import Integral

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from .formats import fill_weights, to_edges

MAX_IMPLIED_ISOLATED_NODES = 10**6


def check_count(name: str, value: int) -> int:
    if (isinstance(value, bool) or not isinstance(value, Integral)
            or value < 0):
        raise ValueError(f"'{name}' must be a non-negative integer (got "
                         f"{value!r})")
    return int(value)


def check_indices(index: Tensor, num_nodes: int,
                  name: str = 'edge_index') -> None:
    if index.numel() == 0:
        return
    lowest, highest = (int(bound) for bound in torch.aminmax(index))
    if lowest < 0:
        raise IndexError(f"'{name}' holds the negative index {lowest}. "
                         f"Number the nodes from 0 to {num_nodes - 1}")
    if highest >= num_nodes:
        raise IndexError(
            f"'{name}' holds the index {highest}, which is too large for "
            f"{num_nodes} nodes. Number the nodes from 0, with one row for "
            f"each")


def implied_num_nodes(edge_index: Tensor) -> int:
    """Counts the nodes by the highest index, unless that one is a stray."""
    count = int(edge_index.max()) + 1 if edge_index.numel() else 0
    if count > edge_index.numel() + MAX_IMPLIED_ISOLATED_NODES:
        raise ValueError(
            f"'edge_index' holds the index {count - 1} among only "
            f"{edge_index.size(1)} edges, which implies more than "
            f"{MAX_IMPLIED_ISOLATED_NODES:,} nodes with no edge. Number the "
            f"nodes from 0, or set 'num_nodes' if there are that many")
    return max(count, 0)


def is_finite(values: Tensor) -> bool:
    # One pass and no mask, where `isfinite().all()` takes four.
    return values.numel() == 0 or all(
        math.isfinite(bound) for bound in torch.aminmax(values.detach()))


def check_edges(edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> None:
    check_indices(edge_index, num_nodes)
    if not is_finite(edge_weight):
        raise ValueError(
            f"'edge_weight' holds a value that is not finite in "
            f"{edge_weight.dtype}. Remove or replace its NaN and inf entries")


def check_matrix(name: str, edge_index: Tensor, edge_weight: Tensor,
                 diagonal: Tensor, num_nodes: int) -> None:
    """Checks what the ``weights`` method of a matrix returned."""
    check_matrix_shapes(name, edge_index, edge_weight, diagonal, num_nodes)
    if not (is_finite(edge_weight) and is_finite(diagonal)):
        raise ValueError(f"{name} has entries that are not finite on this "
                         f"graph. Rescale the edge weights")


def check_matrix_shapes(name: str, edge_index: Tensor, edge_weight: Tensor,
                        diagonal: Tensor, num_nodes: int) -> None:
    if not (isinstance(edge_weight, Tensor) and isinstance(diagonal, Tensor)
            and edge_index.dim() == 2 and edge_index.size(0) == 2
            and edge_weight.shape == (edge_index.size(1), )
            and diagonal.shape == (num_nodes, )):
        raise ValueError(
            f"'{name}.weights' must return tensors of the shapes [2, E], [E] "
            f"and [{num_nodes}]: the edges, their weights and the diagonal")


def read_graph(graph: Adj, edge_weight: OptTensor, num_nodes: int,
               dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Returns checked int64 edges, and their weights in ``dtype``."""
    edge_index, edge_weight = to_edges(graph, edge_weight, num_nodes)
    weight = fill_weights(edge_index, edge_weight, dtype)
    if edge_weight is None:
        check_indices(edge_index, num_nodes)
    else:
        check_edges(edge_index, weight, num_nodes)
    return edge_index.long(), weight
