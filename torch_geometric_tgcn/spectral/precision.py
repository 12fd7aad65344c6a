"""Where to compute in float64, which a device such as MPS lacks."""
import copy

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..matrices import RepresentingMatrix
from ..matrices.entries import read_graph
from ..matrices.formats import to_edges


def widest_dtype(device: torch.device) -> torch.dtype:
    try:
        return torch.empty(1, dtype=torch.float64, device=device).dtype
    except (TypeError, RuntimeError):
        return torch.float32


def with_float64(tensor: Tensor) -> Tensor:
    """Moves a tensor to the CPU, if its own device has no float64."""
    has_float64 = widest_dtype(tensor.device) == torch.float64
    return tensor if has_float64 else tensor.cpu()


def read_in_float64(graph: Adj, edge_weight: OptTensor,
                    num_nodes: int) -> tuple[Tensor, Tensor]:
    edges, weight = to_edges(graph, edge_weight, num_nodes)
    return read_graph(with_float64(edges),
                      None if weight is None else with_float64(weight),
                      num_nodes, torch.float64)


def matrix_with_float64(matrix: RepresentingMatrix) -> RepresentingMatrix:
    """The matrix, or a copy on the CPU whose gradients reach the original."""
    attributes = [value for module in matrix.modules()
                  for value in vars(module).values()
                  if isinstance(value, Tensor)]
    moved = {id(tensor): tensor.cpu()
             for tensor in (*matrix.parameters(), *matrix.buffers(),
                            *attributes)
             if widest_dtype(tensor.device) != torch.float64}
    return copy.deepcopy(matrix, moved) if moved else matrix
