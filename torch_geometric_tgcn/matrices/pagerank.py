from numbers import Integral
from typing import Any

from torch import Tensor

from ..compat import require
from .base import RepresentingMatrix
from .gcn import GCNMatrix, gcn_weights
from .pagerank_top_k import top_entries

MIN_TELEPORT = 0.005


class WalkMatrix(GCNMatrix):
    """One step of PageRank's walk."""
    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        require(edge_weight >= 0,
                "PageRank's iteration may diverge with negative edge weights."
                " Use non-negative weights, or another matrix")
        return gcn_weights(edge_index, edge_weight, num_nodes, self.improved,
                           self.add_self_loops)


class PageRankMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = t (\mathbf{I} - (1 - t) \mathbf{\hat{A}})^{-1}`,
    named :obj:`"pagerank"`, where :math:`\mathbf{\hat{A}}` is the
    :class:`GCNMatrix`. Edge weights may not be negative.

    Args:
        teleport: The teleport probability :math:`t`, from 0.005 to 1.
        top_k: Keeps the :math:`k` largest entries of each row, and does not
            renormalise them. Finding them takes time in proportion to nodes
            times edges, which may not pass :math:`10^{12}`. With :obj:`None`,
            a layer applies all of :math:`\mathbf{P}` by iteration, to a
            relative error below :math:`10^{-4}`, and the transform raises.
    """
    def __init__(self, teleport: float = 0.1,
                 top_k: int | None = None) -> None:
        super().__init__()
        if not MIN_TELEPORT <= teleport <= 1:
            raise ValueError(f"'teleport' must lie between {MIN_TELEPORT} and "
                             f"1 (got {teleport})")
        if top_k is not None and (not isinstance(top_k, Integral)
                                  or top_k < 1):
            raise ValueError(f"'top_k' must be a positive integer or None "
                             f"(got {top_k!r})")
        self.teleport = float(teleport)
        self.top_k = None if top_k is None else int(top_k)
        self.walk = WalkMatrix()

    def __setattr__(self, name: str, value: Any) -> None:
        # A layer counts its hops from these when it is given the matrix.
        if name in ('teleport', 'top_k') and name in self.__dict__:
            raise AttributeError(f"'{name}' is fixed. Assign a new "
                                 f"'PageRankMatrix' to the layer's 'matrix'")
        super().__setattr__(name, value)

    @property
    def eigenvalue_range(self) -> tuple[float, float] | None:
        if self.top_k is not None:
            return None
        return self.teleport / (2 - self.teleport), 1.0

    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        top_k = self.top_k
        if top_k is None:
            raise ValueError("The PageRank matrix is dense and cannot be "
                             "written as edges. Set 'top_k', as in "
                             "'PageRankMatrix(top_k=32)'")
        edges, value, diagonal = self.walk.weights(edge_index, edge_weight,
                                                   num_nodes)
        edges, value = top_entries(edges, value, diagonal, self.teleport,
                                   top_k)
        return edges, value, value.new_zeros(num_nodes)

    def extra_repr(self) -> str:
        options = f'teleport={self.teleport}, top_k={self.top_k}'
        return ', '.join(filter(None, [options, self.walk.extra_repr()]))


def sparse_part(
        matrix: RepresentingMatrix) -> tuple[RepresentingMatrix, float]:
    """A dense PageRank's walk and teleport, or else the matrix and 0."""
    if (isinstance(matrix, PageRankMatrix) and matrix.top_k is None
            and type(matrix).weights is PageRankMatrix.weights):
        return matrix.walk, matrix.teleport
    return matrix, 0.0
