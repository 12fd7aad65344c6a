"""The trained members, and how their answers become one."""
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import draws
from ..train.tasks import Task
from .aggregates import GraphInputs, Rows
from .graph import Graph
from .labels import as_answer, as_logits, without_own
from .networks import Inputs, build, outputs
from .row_models import ROW_MODELS, State

CHUNK = 2**15  # The rows of so many nodes are held at once.


@dataclass
class Member:
    """Copies of one model, each with the factor that calibrates it."""
    name: str
    network: str
    options: dict[str, Any]
    reads_labels: bool
    is_directed: bool
    score: float
    factors: list[float]
    copies: list[State] = field(default_factory=list)

    def on_rows(self, task: Task, base: Tensor, rows: Rows) -> Tensor:
        model = ROW_MODELS[self.network](**self.options)
        return self._mean(task, base, [model.logits(state, rows)
                                       for state in self.copies])

    def on_graph(self, task: Task, base: Tensor, inputs: Inputs,
                 y: OptTensor) -> Tensor:
        cpu = torch.device('cpu')
        with draws.seeded(0, cpu):
            network = build(self.network, self.options, cpu)
        network.to(inputs.x.device)

        def answer(shown: OptTensor) -> Tensor:
            return self._mean(task, base, [
                outputs(network, state, inputs, shown)
                for state in self.copies])

        if y is None or not self.reads_labels:
            return answer(None)
        return without_own(answer, task, y, torch.arange(len(y)))

    def _mean(self, task: Task, base: Tensor, logits: list[Tensor]) -> Tensor:
        return torch.stack([
            as_answer(task, scaled(out, factor, base))
            for factor, out in zip(self.factors, logits, strict=True)
        ]).mean(dim=0)


class Blend(NamedTuple):
    """The members' weights, and the calibration of their weighted mean.

    For numbers, ``errors`` holds evenly spaced quantiles of each column's
    absolute errors on validation nodes, and ``num_errors`` counts those.
    """
    weights: dict[str, float]
    scale: float = 1.0
    shift: Sequence[float] = ()
    errors: Sequence[list[float]] = ()
    num_errors: Sequence[int] = ()

    def mix(self, answers: Mapping[str, Tensor]) -> Any:
        return sum(weight * answers[name]
                   for name, weight in self.weights.items())

    def calibrated(self, task: Task, mixed: Tensor, base: Tensor) -> Tensor:
        if not self.shift:
            return mixed
        return as_answer(task, mixed.new_tensor(self.shift) + scaled(
            as_logits(task, mixed), self.scale, base))

    def margin(self, coverage: float) -> Tensor:
        """The error of each column that this share of new nodes stay within.
        """
        if coverage > (count := min(self.num_errors)) / (count + 1):
            raise ValueError(
                f"The fit's {count} validation labels can vouch for a "
                f"'coverage' of at most {count / (count + 1):.1%}")
        return torch.tensor([
            np.quantile(errors, min(coverage * (count + 1) / count, 1))
            for errors, count in zip(self.errors, self.num_errors, strict=True)
        ], dtype=torch.float32)


def blend_name(labels: bool, directions: bool) -> str:
    return 'features' + '+labels' * labels + '+directions' * directions


@dataclass
class Mixture:
    """It has a blend for what a graph may offer: labels, and directions.

    ``members`` with no copy were tried, and then left out. Labels count for
    the nodes that have one within ``reach`` hops. Calibration draws the logits
    towards those of the mean label, ``base``.
    """
    task: Task
    metric: str
    num_val: int
    members: list[Member]
    blends: dict[str, Blend]
    reach: int
    base: list[float]

    def blend(self, labels: bool = True, directions: bool = True) -> Blend:
        return self.blends[blend_name(labels, directions)]

    def is_near(self, graph: Graph, y: OptTensor) -> Tensor:
        """Whether each node has a label within reach, as a column."""
        if y is None:
            return torch.zeros(graph.num_nodes, 1, dtype=torch.bool)
        is_near = graph.neighbor_mean(self.task.is_known(y).numpy()) > 0
        for _ in range(self.reach - 1):
            is_next = graph.both_ways @ is_near > 0
            if is_near[is_next].all():
                break
            is_near |= is_next
        return torch.from_numpy(is_near)[:, None]

    def answer(self, inputs: GraphInputs, y: OptTensor) -> Tensor:
        """Probabilities or standardised numbers. No node reads its own label.
        """
        is_near = self.is_near(inputs.graph, y)
        blends = [self.blend(labels, inputs.graph.is_directed)
                  for labels in (True, False) if (is_near == labels).any()]
        used = [member for member in self.members
                if any(member.name in blend.weights for blend in blends)]
        answers = {
            one.name: one.on_graph(self.task, self._base, inputs.whole, y)
            for one in used if one.network not in ROW_MODELS}
        answers |= self._on_rows(
            [one for one in used if one.network in ROW_MODELS], inputs, y)
        mixed = [blend.calibrated(self.task, blend.mix(answers), self._base)
                 for blend in blends]
        return mixed[0].where(is_near, mixed[-1])

    @cached_property
    def _base(self) -> Tensor:
        return torch.tensor(self.base, dtype=torch.float32)

    def _on_rows(self, members: list[Member], inputs: GraphInputs,
                 y: OptTensor) -> dict[str, Tensor]:
        every, labels = torch.arange(inputs.graph.num_nodes), None
        if y is not None and any(one.reads_labels for one in members):
            labels = inputs.label_means(self.task, y, every)
        answers = {one.name: self._base.repeat(len(every), 1)
                   for one in members}
        for nodes in every.split(CHUNK) if members else ():
            rows = inputs.rows(nodes)
            if labels is not None:
                rows = rows.with_labels([part[nodes] for part in labels])
            for one in members:
                answers[one.name][nodes] = one.on_rows(self.task, self._base,
                                                       rows)
        return answers


def scaled(logits: Tensor, factor: Tensor | float, base: Tensor) -> Tensor:
    return base + factor * (logits - base)
