from torch import Tensor

from .base import RepresentingMatrix
from .degree import inverse_sqrt, row_sums, scale_both_ends


class GCNMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = \mathbf{\tilde{D}}^{-1/2} \mathbf{\tilde{A}}
    \mathbf{\tilde{D}}^{-1/2}`, named :obj:`"gcn"`.

    :math:`\mathbf{\tilde{A}}` is :math:`\mathbf{A}` with a self loop added to
    each node that has none.

    Args:
        improved: If :obj:`True`, an added loop weighs 2 and not 1.
        add_self_loops: If :obj:`False`, no loop is added.
    """
    def __init__(self, improved: bool = False,
                 add_self_loops: bool = True) -> None:
        super().__init__()
        if improved and not add_self_loops:
            raise ValueError("'improved=True' weighs the added self loops, "
                             "but 'add_self_loops=False' adds none. Drop one "
                             "of the two")
        self.improved = bool(improved)
        self.add_self_loops = bool(add_self_loops)

    @property
    def eigenvalue_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        added = edge_weight.new_zeros(num_nodes)
        if self.add_self_loops:
            is_loop = (edge_index[0] == edge_index[1]).to(edge_weight.dtype)
            has_none = row_sums(edge_index, is_loop, num_nodes) == 0
            added = added.masked_fill(has_none, 2.0 if self.improved else 1.0)

        scale = inverse_sqrt(
            row_sums(edge_index, edge_weight, num_nodes) + added)
        return (edge_index, scale_both_ends(edge_index, edge_weight, scale),
                added * scale * scale)

    def extra_repr(self) -> str:
        if self.improved:
            return 'improved=True'
        return '' if self.add_self_loops else 'add_self_loops=False'
