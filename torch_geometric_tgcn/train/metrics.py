"""Scores of a model's outputs. Higher is better, and NaN gives NaN."""
import math
from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from ..signals import working_dtype

Metric = Callable[[Tensor, Tensor], float]


def accuracy(logits: Tensor, y: Tensor) -> float:
    """The share of labelled nodes whose largest logit is their class.

    A negative label means none. A NaN among the logits gives NaN.
    """
    logits, y = _with_a_class(logits, y)
    if logits.isnan().any():
        return math.nan
    return int((logits.argmax(dim=1) == y).sum()) / len(y)


def roc_auc(logits: Tensor, y: Tensor) -> float:
    """The area under the ROC curve. Of two classes, 1 is the positive one.

    With more classes, it is the mean over each class against the rest. With a
    label for each logit, it is the mean over the columns. Both means leave out
    those that no node has, or that every node has.

    A negative or NaN label means none. A NaN among the logits gives NaN.
    """
    return _mean_of_rankings(_area, logits, y)


def average_precision(logits: Tensor, y: Tensor) -> float:
    """The mean precision at the score of each positive node.

    Chance scores about the share of positives. It takes classes and labels as
    :func:`roc_auc` does.
    """
    return _mean_of_rankings(_precision, logits, y)


def micro_f1(logits: Tensor, y: Tensor) -> float:
    """The F1 score over all of several labels a node, each 0 or 1.

    A positive logit predicts 1. A negative or NaN label means none. A NaN
    among the logits gives NaN.
    """
    logits, y = map(torch.cat, zip(*_binary_columns(logits, y), strict=True))
    if logits.isnan().any():
        return math.nan
    said, true = logits > 0, y == 1
    return 2 * int((said & true).sum()) / max(int(said.sum() + true.sum()), 1)


def r2(out: Tensor, y: Tensor) -> float:
    """The coefficient of determination, as a mean over the columns.

    A NaN label means none, and a NaN output gives NaN. As in scikit-learn, a
    constant column scores 1 if it is met exactly, and otherwise 0.
    """
    return fmean(_explained(*column) for column in _columns(out, y))


def check_classes(y: Tensor, num_outputs: int) -> None:
    if (highest := int(y.max())) >= num_outputs:
        raise ValueError(
            f"A node has the label {highest}, but the model has only "
            f"{num_outputs} outputs. Number the classes from 0 with an output"
            f" for each, and give unlabelled nodes a negative label")


def _mean_of_rankings(metric: Metric, logits: Tensor, y: Tensor) -> float:
    if logits.dim() == 2 and logits.size(1) in (1, *y.shape[1:]):
        columns = _binary_columns(logits, y)
    else:
        logits, y = _with_a_class(logits, y)
        if logits.size(1) == 2:
            # A difference in 16 bits would round distinct margins into ties.
            columns = [(logits.to(working_dtype(logits)).diff().flatten(), y)]
        else:
            scores = logits.detach().cpu().double().log_softmax(dim=1)
            columns = [(score, y.cpu() == label)
                       for label, score in enumerate(scores.t())]
    values = [math.nan if score.isnan().any() else metric(score, y)
              for score, y in columns if y.any() and not y.all()]
    if not values:
        raise ValueError("A score of a ranking needs nodes of two classes, or "
                         "nodes with and without one of several labels")
    return fmean(values)


def _precision(score: Tensor, y: Tensor) -> float:
    every, positive = (-score).sort().values, (-score[y == 1]).sort().values
    hits, flagged = (torch.searchsorted(ranked, positive, right=True).cpu()
                     for ranked in (positive, every))
    return float((hits.double() / flagged).mean())


def _area(score: Tensor, y: Tensor) -> float:
    negative, positive = score[y == 0].sort().values, score[y == 1]
    # The mean of the two ranks counts a tie as half.
    wins = (torch.searchsorted(negative, positive) +
            torch.searchsorted(negative, positive, right=True))
    return int(wins.sum()) / (2 * len(negative) * len(positive))


def _explained(out: Tensor, y: Tensor) -> float:
    error = float((y - out).square().sum())
    if y.min() == y.max():
        return math.nan if math.isnan(error) else float(error == 0)
    return 1 - error / float((y - y.mean()).square().sum())


def _with_a_class(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Returns ``[nodes, classes]`` and ``[nodes]``, without the unlabelled."""
    rows = logits.shape[:-1]
    if not rows or y.shape not in (rows, (*rows, 1)):
        raise _misfit('a row of logits and one class for each node', logits, y)
    known = y.flatten() >= 0
    logits, y = logits.flatten(end_dim=-2)[known], y.flatten()[known]
    _require_a_label(known)
    if y.is_floating_point() and y.frac().any():
        raise ValueError("The labels must be whole numbers")
    check_classes(y, logits.size(1))
    return logits, y


def _binary_columns(logits: Tensor, y: Tensor) -> list[tuple[Tensor, Tensor]]:
    columns = _columns(logits, y.float().masked_fill(y < 0, math.nan))
    if any(((y != 0) & (y != 1)).any() for _, y in columns):
        raise ValueError("With a label for each logit, each must be 0 or 1")
    return columns


def _columns(out: Tensor, y: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The labelled cells of each column that has any, in float64."""
    tables = [(x[:, None] if x.dim() == 1 else x).detach().cpu().double()
              for x in (out, y)]
    if tables[0].shape != tables[1].shape or tables[0].dim() != 2:
        raise _misfit('a row for each node, and a label for each output', out,
                      y)
    known = ~tables[1].isnan()
    _require_a_label(known)
    return [(tables[0][rows, i], tables[1][rows, i])
            for i, rows in enumerate(known.t()) if rows.any()]


def _require_a_label(known: Tensor) -> None:
    if not known.any():
        raise ValueError("No node has a label, so there is nothing to score")


def _misfit(wanted: str, out: Tensor, y: Tensor) -> ValueError:
    return ValueError(f"This metric needs {wanted} (got the shapes "
                      f"{list(out.shape)} and {list(y.shape)})")
