"""Scores a fit, and says how far to trust that score."""
import math
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

import torch
from scipy import stats
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..train import Metric, accuracy, average_precision, micro_f1, r2, roc_auc
from ..train.tasks import MULTICLASS, MULTILABEL, Task
from .labels import Labels, label_sums
from .mixture import Mixture

METRICS: dict[str, dict[str, Metric]] = {
    'multiclass': {'accuracy': accuracy, 'roc_auc': roc_auc,
                   'average_precision': average_precision},
    'multilabel': {'roc_auc': roc_auc, 'micro_f1': micro_f1,
                   'average_precision': average_precision},
    'regression': {'r2': r2},
}
Z = 1.96  # For 95%.


class Scores(NamedTuple):
    """By one metric, on the validation nodes."""
    model: float
    low: float
    high: float
    constant: float
    features: float | None  # Of the member that does not see the graph.


def choose_metric(labels: Labels, folds: list[tuple[Tensor, Tensor]],
                  metric: str | None) -> str:
    """Raises unless it suits these labels."""
    task = labels.targets.task
    known = list(METRICS[task.name])
    if metric is not None and metric not in known:
        raise ValueError(
            f"The metric {metric!r} does not suit the task '{task.name}'."
            f" Choose {' or '.join(map(repr, known))}")
    metric = metric or known[0]
    for name, parts in zip(('training', 'validation'),
                           zip(*folds, strict=True), strict=True):
        nodes = torch.cat(parts)
        try:
            score(task, metric, labels.prior().expand(len(nodes), -1),
                  labels.y[nodes])
        except ValueError as error:
            raise ValueError(f"'{metric}' cannot score the {name} nodes. "
                             f"{error}") from error
    return metric


def score(task: Task, metric: str, answer: Tensor, y: Tensor) -> float:
    if task is MULTICLASS:
        answer = answer.double().clamp(min=1e-300).log()
    elif task is MULTILABEL:
        answer = answer.double().logit(eps=1e-15)
    return METRICS[task.name][metric](answer, y)


def held_out_score(task: Task, metric: str, answer: Tensor, y: Tensor,
                   parts: list[Tensor]) -> float:
    """Each part was answered by a model of its own. A ranking across parts
    would score too low, so the ROC AUC is the mean of theirs."""
    values = []
    for part in parts if metric == 'roc_auc' else ():
        with suppress(ValueError):  # A part may have only one class.
            values.append(score(task, metric, answer[part], y[part]))
    return fmean(values) if values else score(task, metric, answer, y)


def all_scores(task: Task, y: Tensor, parts: list[Tensor], answer: Tensor,
               constant: Tensor, features: OptTensor) -> dict[str, Scores]:
    """By each metric that can score these labels."""
    found = {}
    for metric in METRICS[task.name]:
        with suppress(ValueError):
            value = held_out_score(task, metric, answer, y, parts)
            found[metric] = Scores(
                value, *(_r2_interval(value, answer, y) if metric == 'r2' else
                         _wilson(value, _count(metric, y, answer.size(1)))),
                score(task, metric, constant, y),
                None if features is None else
                held_out_score(task, metric, features, y, parts))
    return found


def summary(mixture: Mixture, val_score: float,
            scores: dict[str, Scores]) -> str:
    """For a file from before version 3, ``scores`` is empty, and only
    ``val_score`` is shown."""
    lines = [f'Scores on {mixture.num_val:,} validation labels', '',
             f"{'':17}   model      95% interval  constant  features alone"]
    for metric in sorted(scores, key=lambda name: name != mixture.metric):
        model, low, high, constant, features = scores[metric]
        lines.append(f'{metric:17} {model:7.4f} {low:7.3f} to {high:6.3f} '
                     f'{constant:9.4f} ' +
                     ('' if features is None else f'{features:15.4f}'))
    if not scores:
        lines[-1] = f'{mixture.metric} {val_score:.4f}'
    weights, free = (mixture.blend(labels).weights for labels in (True, False))
    width = max(len(mixture.metric), 8)
    lines += ['', f"{'member':17} {mixture.metric:>{width}}  copies  weight  "
              f"without labels"]
    lines += [f'{one.name:17} {one.score:{width}.4f}  '
              f'{len(one.copies):6}  {weights.get(one.name, 0):6.2f}  '
              f'{free.get(one.name, 0):14.2f}' for one in mixture.members]
    return '\n'.join(line.rstrip() for line in lines)


def _count(metric: str, y: Tensor, num_outputs: int) -> float:
    """The sample size for the score's interval. For a ranking, it counts the
    positives or the negatives, whichever are fewer, as that bounds the
    variance of the ROC AUC."""
    if metric == 'accuracy':
        return len(y)
    ones, known = label_sums(y, num_outputs).sum(dim=0).tensor_split(
        [num_outputs])
    if metric == 'micro_f1':
        return float(ones.sum().clamp(1, len(y)))
    if y.dim() == 1 and num_outputs == 2:
        ones = ones[1:]
    counts = torch.minimum(ones, known - ones)
    counts = counts[counts > 0]
    return min(len(counts)**2 / float(counts.reciprocal().sum()), len(y))


def _wilson(share: float, count: float) -> tuple[float, float]:
    centre = count * share + Z**2 / 2
    half = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4)
    return (centre - half) / (count + Z**2), (centre + half) / (count + Z**2)


def _r2_interval(value: float, answer: Tensor,
                 y: Tensor) -> tuple[float, float]:
    """The delta method, on the logarithm of the unexplained share."""
    error, spread = (y - answer).square(), (y - y.nanmean(dim=0)).square()
    share = error.nanmean(dim=0) / spread.nanmean(dim=0)
    influence = ((error - share * spread) / spread.nansum(dim=0)).nan_to_num(
        0, 0, 0).mean(dim=1)
    deviation = float(influence.norm()) / (1 - value + 1e-12)
    # Where a few large errors dominate, the deviation is itself uncertain.
    squares = influence.double().square() + 1e-100
    freedom = float(squares.sum()**2 / squares.square().sum())
    factor = math.exp(min(stats.t.ppf(0.975, freedom) * deviation, 9))
    return 1 - (1 - value) * factor, 1 - (1 - value) / factor
