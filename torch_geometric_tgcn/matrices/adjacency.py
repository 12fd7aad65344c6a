from torch import Tensor

from .base import RepresentingMatrix


class AdjacencyMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = \mathbf{A}`, named :obj:`"adjacency"`."""
    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        return edge_index, edge_weight, edge_weight.new_zeros(num_nodes)
