from torch import Tensor

from .base import RepresentingMatrix
from .degree import inverse_sqrt, node_sums


class NeighborMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = \mathbf{D}^{-1/2} \mathbf{A} \mathbf{D}^{-1/2}`
    without self loops, named :obj:`"neighbor"`: the matrix of
    :class:`~torch_geometric_tgcn.nn.TaylorNet`.

    Existing loops get the weight 0, so :math:`\mathbf{P} \mathbf{X}` holds
    nothing of a node's own features. On a directed graph, the second
    :math:`\mathbf{D}` has the out-degrees, so that a node with no incoming
    edge is still heard.
    """
    @property
    def eigenvalue_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        source, target = edge_index[0], edge_index[1]
        weight = edge_weight.masked_fill(source == target, 0)
        received = inverse_sqrt(node_sums(target, weight, num_nodes))
        sent = inverse_sqrt(node_sums(source, weight, num_nodes))
        scale = sent.index_select(0, source) * received.index_select(0, target)
        return edge_index, weight * scale, weight.new_zeros(num_nodes)
