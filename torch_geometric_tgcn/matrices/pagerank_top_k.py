"""Finds the largest entries of PageRank's rows, a block of rows at a time."""
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

Steps = list[tuple[float, float, float]]

MAX_NODES_TIMES_ENTRIES = 10**12
BLOCK_ROWS = 64


def top_entries(edge_index: Tensor, value: Tensor, diagonal: Tensor,
                teleport: float, top_k: int,
                solver_steps: Callable[[bool], Steps]
                ) -> tuple[Tensor, Tensor]:
    """Returns the kept edges and weights, from the entries of the GCN matrix.
    """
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
                                     min(top_k, num_nodes), solver_steps)
    target, rank = (kept > 0).nonzero().t()
    return torch.stack([source[target, rank], target]), kept[target, rank]


class _Solver:
    """Multiplies by P or its transpose."""
    def __init__(self, entries: Tensor, value: Tensor, num_nodes: int,
                 solver_steps: Callable[[bool], Steps]) -> None:
        self.nodes = torch.arange(num_nodes, device=value.device)
        self.dtype = value.dtype
        self.matrix = self._rows(entries[0], entries[1], value)
        self.transpose = self._rows(entries[1], entries[0], value)
        self.steps = solver_steps(
            all(map(torch.equal, self.matrix, self.transpose)))

    def _rows(self, row: Tensor, col: Tensor,
              value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        order = (row * len(self.nodes) + col).argsort(stable=True)
        starts = torch.searchsorted(row[order], self.nodes)
        return starts, col[order], value.detach()[order]

    def solve(self, x: Tensor, transposed: bool) -> Tensor:
        starts, col, value = self.transpose if transposed else self.matrix
        z = previous = torch.zeros_like(x)
        for a, b, c in self.steps:
            step = embedding_bag(col, z, starts, mode='sum',
                                 per_sample_weights=value)
            previous, z = z, step.mul_(a).add_(previous, alpha=b).add_(
                x, alpha=c)
        return z

    def row_blocks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields nodes, and their rows of P as columns."""
        for block in self.nodes.split(BLOCK_ROWS):
            unit = (self.nodes.unsqueeze(1) == block).to(self.dtype)
            yield block, self.solve(unit, transposed=True)


class _TopEntries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, entries: Tensor, num_nodes: int,
                teleport: float, top_k: int,
                solver_steps: Callable[[bool], Steps]
                ) -> tuple[Tensor, Tensor]:
        solver = _Solver(entries, value, num_nodes, solver_steps)
        kept = value.new_empty(num_nodes, top_k)
        source = entries.new_empty(num_nodes, top_k)
        for block, rows in solver.row_blocks():
            kept[block], source[block] = rows.t().topk(top_k)
        ctx.solver, ctx.teleport = solver, teleport
        ctx.save_for_backward(entries, source)
        return source, kept

    @staticmethod
    def backward(ctx: Any, _: Tensor, grad: Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "PageRank's 'top_k' has no second derivative with respect to "
                "the edge weights. Drop 'top_k', or 'create_graph'")
        # dP = (1 - t) / t * P dM P, so no iterate has to be kept.
        entries, source = ctx.saved_tensors
        total = grad.new_zeros(entries.size(1))
        for block, rows in ctx.solver.row_blocks():
            seed = torch.zeros_like(rows).scatter_(0, source[block].t(),
                                                   grad[block].t())
            spread = ctx.solver.solve(seed, transposed=False)
            total += (rows[entries[0]] * spread[entries[1]]).sum(dim=1)
        return total * (1 - ctx.teleport) / ctx.teleport, *[None] * 5
