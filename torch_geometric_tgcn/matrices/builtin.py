"""The built-in matrices that have the graph's own edges."""
from torch import Tensor

from ..compat import always, in_script, may_hold_any
from .base import RepresentingMatrix
from .degree import (
    add_to_nodes,
    inverse,
    inverse_sqrt,
    node_sums,
    row_sums,
    scale_both_ends,
)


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
        return gcn_weights(edge_index, edge_weight, num_nodes, self.improved,
                           self.add_self_loops)

    def extra_repr(self) -> str:
        if self.improved:
            return 'improved=True'
        return '' if self.add_self_loops else 'add_self_loops=False'


def gcn_weights(edge_index: Tensor, edge_weight: Tensor, num_nodes: int,
                improved: bool,
                add_self_loops: bool) -> tuple[Tensor, Tensor, Tensor]:
    source, target = edge_index.unbind(0)
    loop = 2.0 if improved else float(add_self_loops)
    if add_self_loops and _may_have_loops(source, target):
        # Each loop clears its node's place, and other edges a spare one.
        place = target.masked_fill(source != target, num_nodes)
        added = edge_weight.new_full([num_nodes + 1], loop).scatter(
            0, place, 0.0)[:num_nodes]
    else:
        added = edge_weight.new_full([num_nodes], loop)

    scale = inverse_sqrt(add_to_nodes(added, target, edge_weight))
    return (edge_index, scale_both_ends(source, target, edge_weight, scale),
            added * scale * scale)


@in_script(always)
def _may_have_loops(source: Tensor, target: Tensor) -> bool:
    # Asking an accelerator would cost more than it saves.
    return not source.is_cpu or may_hold_any(source == target)


class AdjacencyMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = \mathbf{A}`, named :obj:`"adjacency"`."""
    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        return edge_index, edge_weight, edge_weight.new_zeros(num_nodes)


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
