"""Trained networks, weighted by their validation scores."""
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..train import Metric, accuracy, average_precision, micro_f1, r2, roc_auc
from ..train.tasks import MULTICLASS, MULTILABEL, Task
from .graph import Graph
from .labels import Labels
from .networks import Inputs

METRICS: dict[str, dict[str, Metric]] = {
    'multiclass': {'accuracy': accuracy, 'roc_auc': roc_auc,
                   'average_precision': average_precision},
    'multilabel': {'roc_auc': roc_auc, 'micro_f1': micro_f1,
                   'average_precision': average_precision},
    'regression': {'r2': r2},
}
MIN_WEIGHT = 0.01
NUM_FOLDS = 4


@dataclass
class Member:
    """Copies of one network, each with the factor that calibrates it."""
    name: str
    network: str
    options: dict[str, Any]
    reads_labels: bool
    is_directed: bool
    score: float = math.nan
    factors: list[float] = field(default_factory=list)
    copies: list[torch.nn.Module] = field(default_factory=list)

    def answer(self, task: Task, inputs: Inputs, y: OptTensor) -> Tensor:
        """The mean of the copies' probabilities or numbers, on the CPU."""
        return torch.stack([
            as_answer(task, factor * outputs(copy, inputs, y))
            for factor, copy in zip(self.factors, self.copies, strict=True)
        ]).mean(dim=0)


@dataclass
class Mixture:
    """``members`` with no copy were tried, and then left out."""
    task: Task
    metric: str
    num_val: int
    members: list[Member] = field(default_factory=list)

    @staticmethod
    def of(labels: Labels, metric: str | None) -> 'Mixture':
        """An empty one, once the metric is known to suit these labels."""
        task = labels.targets.task
        known = list(METRICS[task.name])
        if metric is not None and metric not in known:
            raise ValueError(
                f"The metric {metric!r} does not suit the task '{task.name}'."
                f" Choose {' or '.join(map(repr, known))}")
        mixture = Mixture(task, metric or known[0], int(labels.val.sum()))
        for name, part in (('training', labels.train),
                           ('validation', labels.val)):
            y = labels.y[part]
            try:
                mixture.score(torch.ones(len(y), labels.targets.num_outputs),
                              y)
            except ValueError as error:
                raise ValueError(f"'{mixture.metric}' cannot score the {name}"
                                 f" nodes. {error}") from error
        return mixture

    def score(self, answer: Tensor, y: Tensor) -> float:
        if self.task is MULTICLASS:
            answer = answer.double().clamp(min=1e-300).log()
        elif self.task is MULTILABEL:
            answer = answer.double().logit(eps=1e-15)
        return METRICS[self.task.name][self.metric](answer, y)

    def lag(self, score: float, members: list[Member]) -> float:
        """How many standard errors a score is behind the best of these."""
        best, least = max(one.score for one in members), 1 / (self.num_val + 1)
        share = min(max(best, least), 1 - least)
        return (best - score) / math.sqrt(share * (1 - share) / self.num_val)

    def usable(self, labels: bool = True,
               directions: bool = True) -> list[Member]:
        return [one for one in self.members
                if one.copies and (labels or not one.reads_labels)
                and (directions or not one.is_directed)]

    def weights(self, labels: bool = True,
                directions: bool = True) -> dict[str, float]:
        """Each standard error of lag divides a member's weight by e."""
        members = self.usable(labels, directions)
        shares = {one.name: math.exp(-self.lag(one.score, members))
                  for one in members}
        shares = {name: share for name, share in shares.items()
                  if share >= MIN_WEIGHT}
        return {name: share / sum(shares.values())
                for name, share in shares.items()}

    def answer(self, inputs: Inputs, graph: Graph, y: OptTensor,
               hides_own: bool = True) -> Tensor:
        """Nodes with no label within two hops go by the other members.

        Without ``hides_own``, the rows of labelled nodes are of no use.
        """
        free, mixed = (self.weights(labels, graph.is_directed)
                       for labels in (False, y is not None))
        is_near = torch.zeros(graph.num_nodes, 1, dtype=torch.float32)
        if y is not None:
            reach = graph.neighbor_mean(self.task.is_known(y).numpy())
            is_near = torch.from_numpy(
                reach + graph.neighbor_mean(reach) > 0).float()[:, None]
        total: Any = 0
        for member in self.members:
            weight = (is_near * mixed.get(member.name, 0) +
                      (1 - is_near) * free.get(member.name, 0))
            if not weight.any():
                continue
            if member.reads_labels and hides_own:
                total += weight * self._unaided(member, inputs, y)
            else:
                total += weight * member.answer(
                    self.task, inputs, y if member.reads_labels else None)
        return total

    def table(self, score: float) -> str:
        weights, free = self.weights(), self.weights(labels=False)
        width = max(len(self.metric), 8)
        lines = [f"{'member':16} {self.metric:>{width}}  copies  weight  "
                 f"without labels"]
        lines += [f'{one.name:16} {one.score:{width}.4f}  '
                  f'{len(one.copies):6}  {weights.get(one.name, 0):6.2f}  '
                  f'{free.get(one.name, 0):14.2f}' for one in self.members]
        return '\n'.join([*lines, f"{'mixture':16} {score:{width}.4f}  on "
                          f"{self.num_val:,} validation nodes"])

    def _unaided(self, member: Member, inputs: Inputs, y: Any) -> Tensor:
        """No node's answer reads that node's own label."""
        answer = member.answer(self.task, inputs, y)
        known = self.task.is_known(y).nonzero().flatten()
        order = torch.randperm(len(known),
                               generator=torch.Generator().manual_seed(0))
        for fold in known[order].chunk(NUM_FOLDS):
            others = y.index_put((fold, ), self.task.blank(y, len(fold)))
            answer[fold] = member.answer(self.task, inputs, others)[fold]
        return answer


@torch.no_grad()
def outputs(network: torch.nn.Module, inputs: Inputs, y: OptTensor) -> Tensor:
    device = inputs.x.device
    labels = {} if y is None else {'y': y.to(device)}
    out = network.to(device).eval()(inputs.x, inputs.edges.index, inputs,
                                    **labels)
    network.cpu()  # Also lets go of its matrices.
    return out.cpu()


def as_answer(task: Task, out: Tensor) -> Tensor:
    if task is MULTICLASS:
        return out.softmax(dim=1)
    return out.sigmoid() if task is MULTILABEL else out
