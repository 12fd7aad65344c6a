"""Checks that contenders agree, and then times them."""
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from common import datasets, timing
from common.cli import UsageError

GRAPHS = ('Cora', 'PubMed', 'Computers', 'Tolokers', 'generated')
GENERATED_SIZE = (170_000, 2_500_000)
OURS = 'ours'
FLOOR = 'floor'


@dataclass
class Contender:
    """``forward`` maps features to features. ``leaves`` get gradients."""
    forward: Callable[[Tensor], Tensor]
    leaves: list[Tensor]

    @staticmethod
    def of(module: torch.nn.Module, *graph: Any) -> 'Contender':
        learned = [value for value in graph if isinstance(value, Tensor)
                   and value.requires_grad]
        return Contender(lambda x: module(x, *graph),
                         [*module.parameters(), *learned])

    def step(self, x: Tensor, grad: Tensor | None) -> tuple[Tensor, ...]:
        """Both passes, or inference alone where ``grad`` is None."""
        with torch.set_grad_enabled(grad is not None):
            out = self.forward(x)
        if grad is None:
            return (out, )
        return out.detach(), torch.autograd.grad(out, [x, *self.leaves],
                                                 grad)[0]


@dataclass
class Bench:
    root: Path
    device: str
    quick: bool

    def graph(self, name: str, scale: float = 1) -> tuple[Tensor, int]:
        if name != 'generated':
            data = datasets.load(name, self.root)
            return data.edge_index.to(self.device), data.num_nodes
        scale /= 100 if self.quick else 1
        num_nodes, num_edges = (round(scale * n) for n in GENERATED_SIZE)
        edge_index = datasets.skewed_graph(num_nodes, num_edges)
        return edge_index.to(self.device), num_nodes

    def signals(self, num_nodes: int, width: int) -> tuple[Tensor, Tensor]:
        x, grad = torch.randn(2, num_nodes, width, device=self.device)
        return x.clone().requires_grad_(), grad.clone()

    def time(self, steps: dict[str, timing.Step]) -> dict[str, dict]:
        return timing.take_turns(steps, 3 if self.quick else 11, seconds=1.5)

    def steps(self, contenders: dict[str, Contender], x: Tensor,
              grad: Tensor | None) -> dict[str, timing.Step]:
        """Warms the contenders up, and refuses any that differs from ours."""
        wanted = contenders[OURS].step(x, grad)
        for name, contender in contenders.items():
            for value, ours in zip(contender.step(x, grad), wanted,
                                   strict=True):
                if not (value - ours).norm() <= 1e-4 * ours.norm():
                    raise UsageError(f'{name} and ours give different results')
        return {name: lambda c=contender: c.step(x, grad)
                for name, contender in contenders.items()}
