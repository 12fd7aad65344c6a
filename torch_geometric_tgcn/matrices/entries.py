"""A matrix's entries on a graph, with only the checks that could fail."""
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..compat import is_eager
from .adjacency import AdjacencyMatrix
from .base import RepresentingMatrix
from .checks import checked_entries, checked_graph
from .facts import knowing
from .resolver import is_built_in


def graph_entries(matrix: RepresentingMatrix, edge_index: Tensor,
                  edge_weight: OptTensor, num_nodes: int, dtype: torch.dtype,
                  flow: str,
                  for_kernels: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Returns edges from source to target, their values, and the diagonal."""
    if (not for_kernels and torch.is_grad_enabled() and is_eager()
            and type(matrix) is not AdjacencyMatrix):
        # As with `GCNConv`, the caller may edit them before the backward pass.
        edge_index = edge_index.to(torch.int64, copy=True)
        if edge_weight is not None and edge_weight.requires_grad:
            edge_weight = edge_weight.clone()
    edges, weight, facts = checked_graph(edge_index, edge_weight, num_nodes,
                                         dtype, flow, for_kernels)
    if facts and is_built_in(matrix):
        return knowing(facts, matrix.weights, edges, weight, num_nodes)
    return checked_entries(matrix, edges, weight, num_nodes)
