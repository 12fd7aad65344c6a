from torch import Tensor

from .base import RepresentingMatrix
from .degree import inverse, row_sums


class RandomWalkMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = \mathbf{D}^{-1} \mathbf{A}`, named
    :obj:`"random_walk"`: the mean over a node's neighbours.
    """
    @property
    def eigenvalue_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        scale = inverse(row_sums(edge_index, edge_weight, num_nodes))
        return (edge_index, edge_weight * scale.index_select(0, edge_index[1]),
                edge_weight.new_zeros(num_nodes))
