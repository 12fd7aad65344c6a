from torch import Tensor

from .base import RepresentingMatrix
from .degree import inverse_sqrt, row_sums, scale_both_ends


class LaplacianMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = \mathbf{D} - \mathbf{A}`, named :obj:`"laplacian"`.

    Args:
        normalized: If :obj:`True`, :math:`\mathbf{P} = \mathbf{I} -
            \mathbf{D}^{-1/2} \mathbf{A} \mathbf{D}^{-1/2}`, named
            :obj:`"normalized_laplacian"`. A node of degree 0 has a 0 on the
            diagonal, as in SciPy and PyGSP, so it counts as smooth.
    """
    def __init__(self, normalized: bool = False) -> None:
        super().__init__()
        self.normalized = normalized

    @property
    def eigenvalue_range(self) -> tuple[float, float] | None:
        return (0.0, 2.0) if self.normalized else None

    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        degree = row_sums(edge_index, edge_weight, num_nodes)
        if not self.normalized:
            return edge_index, -edge_weight, degree
        value = scale_both_ends(edge_index[0], edge_index[1], edge_weight,
                                inverse_sqrt(degree))
        return edge_index, -value, (degree != 0).to(degree.dtype)

    def extra_repr(self) -> str:
        return 'normalized=True' if self.normalized else ''
