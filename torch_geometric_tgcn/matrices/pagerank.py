"""Personalised PageRank, whole or cut to the largest entries of each row."""
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import sort_edge_index

from ..compat import has_values, in_script, require
from ..graph.pagerank import solve
from ..graph.prepared import PreparedGraph
from .base import RepresentingMatrix
from .builtin import GCNMatrix, gcn_weights

MIN_TELEPORT = 0.005
MAX_NODES_TIMES_ENTRIES = 10**12
BLOCK_ROWS = 64


class WalkMatrix(GCNMatrix):
    """One step of PageRank's walk, which refuses negative weights."""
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


def _refuse(edge_index: Tensor, value: Tensor, diagonal: Tensor,
            teleport: float, top_k: int) -> tuple[Tensor, Tensor]:
    raise NotImplementedError(
        "PageRank's 'top_k' entries cannot be found in a recorded program. "
        "Apply the matrix as a transform first, and set 'normalize=False'")


@in_script(_refuse)
def top_entries(edge_index: Tensor, value: Tensor, diagonal: Tensor,
                teleport: float, top_k: int) -> tuple[Tensor, Tensor]:
    """Returns the kept edges and weights, from the entries of the walk."""
    if not has_values(value):
        _refuse(edge_index, value, diagonal, teleport, top_k)
    num_nodes = diagonal.numel()
    if num_nodes * (num_nodes + value.numel()) > MAX_NODES_TIMES_ENTRIES:
        raise ValueError(
            f"The graph is too large for 'top_k': {num_nodes} nodes times "
            f"{num_nodes + value.numel()} entries passes "
            f"{MAX_NODES_TIMES_ENTRIES:.0e}. Use a layer with "
            f"matrix='pagerank', which iterates")
    if num_nodes == 0:
        return edge_index, value

    nodes = torch.arange(num_nodes, device=value.device)
    entries = torch.cat([edge_index.flip(0), nodes.expand(2, -1)], dim=1)
    source, kept = _TopEntries.apply(torch.cat([value, diagonal]), entries,
                                     num_nodes, teleport,
                                     min(top_k, num_nodes))
    target, rank = (kept > 0).nonzero().t()
    return torch.stack([source[target, rank], target]), kept[target, rank]


def _walk(entries: Tensor, value: Tensor, num_nodes: int) -> PreparedGraph:
    # Only sorted rows show a symmetry.
    (row, col), value = sort_edge_index(entries, value, num_nodes)
    return PreparedGraph.sort(row, col, value, (num_nodes, num_nodes))


def _row_blocks(walk: PreparedGraph,
                teleport: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields nodes, and their rows of P as columns."""
    nodes = torch.arange(walk.shape[0], device=walk.csr.value.device)
    for block in nodes.split(BLOCK_ROWS):
        unit = (nodes.unsqueeze(1) == block).to(walk.csr.value.dtype)
        yield block, solve(walk.t(), unit, None, teleport)


class _TopEntries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, entries: Tensor, num_nodes: int,
                teleport: float, top_k: int) -> tuple[Tensor, Tensor]:
        kept = value.new_empty(num_nodes, top_k)
        source = entries.new_empty(num_nodes, top_k)
        for block, rows in _row_blocks(_walk(entries, value, num_nodes),
                                       teleport):
            kept[block], source[block] = rows.t().topk(top_k)
        ctx.teleport = teleport
        ctx.save_for_backward(value, entries, source)
        return source, kept

    @staticmethod
    def backward(ctx: Any, _: Tensor, grad: Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "PageRank's 'top_k' has no second derivative with respect to "
                "the edge weights. Drop 'top_k', or 'create_graph'")
        # dP = (1 - t) / t * P dM P, so no iterate has to be kept.
        value, entries, source = ctx.saved_tensors
        walk = _walk(entries, value, len(source))
        total = grad.new_zeros(entries.size(1))
        for block, rows in _row_blocks(walk, ctx.teleport):
            seed = torch.zeros_like(rows).scatter_(0, source[block].t(),
                                                   grad[block].t())
            spread = solve(walk, seed, None, ctx.teleport)
            total += (rows[entries[0]] * spread[entries[1]]).sum(dim=1)
        return total * (1 - ctx.teleport) / ctx.teleport, *[None] * 4
