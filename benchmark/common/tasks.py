"""What a graph's labels mean, and how predictions of them are scored."""
import math

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_geometric_tgcn import train

from .cli import UsageError

# Each is a function of `train`, and has this name in a table.
METRICS = {'accuracy': 'accuracy', 'roc_auc': 'ROC AUC',
           'micro_f1': 'micro-F1', 'r2': 'R2'}
# The tasks of `train.fit`, in words, with the default metric first.
TASKS = {
    'multiclass': ('one class a node', ('accuracy', 'roc_auc')),
    'multilabel': ('several labels a node', ('roc_auc', 'micro_f1')),
    'regression': ('numbers to regress', ('r2', )),
}
MINUS_ONE = '-1 means no label, so turn the classes -1 and 1 into 0 and 1'


def interpret(y: Tensor, metric: str | None) -> dict[str, Tensor | str]:
    """Returns ``y``, ``task`` and ``metric``.

    Classes become a vector that counts from 0, with -1 for none. The other
    tasks get a table of floats, with NaN for none.
    """
    given = y.reshape(len(y), -1)
    y = given.double()
    if y.isinf().any() or y.isnan().all():
        raise UsageError("'y' must hold finite labels, with NaN for none")
    task = _task(y, metric)
    words, metrics = TASKS[task]
    if metric not in (None, *metrics):
        raise UsageError(f"'y' holds {words}, so --metric must be "
                         f"{' or '.join(metrics)}")
    if task == 'multiclass':
        y = _classes(given, metric)
    elif task == 'multilabel':
        if not (y == 0).any():
            raise UsageError(f"'y' holds no 0. {MINUS_ONE}")
        y = y.masked_fill(y == -1, math.nan).float()
    return {'y': y, 'task': task, 'metric': metric or metrics[0]}


def score(data: Data, out: Tensor, mask: Tensor) -> float:
    return getattr(train, data.metric)(out[mask], data.y[mask])


def is_labelled(y: Tensor) -> Tensor:
    return y >= 0 if y.dim() == 1 else ~y.isnan().all(dim=1)


def num_outputs(y: Tensor) -> int:
    return int(y.max()) + 1 if y.dim() == 1 else y.size(1)


def only_on(y: Tensor, mask: Tensor) -> Tensor:
    """The labels of these nodes, and none for the others."""
    return y.where(mask, -1) if y.dim() == 1 else y.where(mask[:, None],
                                                          math.nan)


def as_sums(y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """These nodes' labels with a column for each output and 0 for none, and
    beside them 1 wherever one is known."""
    if y.dim() == 1:
        y = (y[:, None] == torch.arange(num_outputs(y))).double().where(
            y[:, None] >= 0, math.nan)
    y = only_on(y.double(), mask)
    return y.nan_to_num(), (~y.isnan()).double()


def standardised(y: Tensor, mask: Tensor) -> Tensor:
    """Each column then has the mean 0 and the variance 1 on these nodes."""
    y = y - y[mask].nanmean(dim=0)
    size = y[mask].square().nanmean(dim=0).sqrt()
    return (y / size.masked_fill(size == 0, 1)).float()


def _task(y: Tensor, metric: str | None) -> str:
    values = y[~y.isnan()]
    if metric == 'r2' or values.frac().any():
        return 'regression'
    if y.size(1) == 1:
        if values.min() < -1:
            raise UsageError(
                f"'y' holds whole numbers down to {int(values.min())}; to "
                f"regress them, add --metric r2, and if they are classes, "
                f"count them from 0, with -1 for no label")
        return 'multiclass'
    if values.min() < -1 or values.max() > 1:
        return 'regression'
    ones = (y == 1).sum(dim=1)
    if ones.max() > 1 or metric not in (None, 'accuracy'):
        return 'multilabel'
    if metric is None and (y[ones == 0] == 0).any():
        raise UsageError(
            "'y' has one-hot rows and rows of zeros; if those nodes have no "
            "label, add --metric accuracy, and if each 0 is a known no, add "
            "--metric roc_auc")
    return 'multiclass'


def _classes(y: Tensor, metric: str | None) -> Tensor:
    table = y.numpy()  # torch cannot compare uint64.
    labels = table[:, 0] if y.size(1) == 1 else np.where(
        (table == 1).any(axis=1), (table == 1).argmax(axis=1), -1)
    known = labels >= 0
    ids, numbers = np.unique(labels[known], return_inverse=True)
    if len(ids) < 2:
        raise UsageError(f"'y' has fewer than two classes. {MINUS_ONE}")
    if metric is None and len(ids) > len(numbers) / 2:
        raise UsageError(
            f"'y' has {len(ids)} classes for {len(numbers)} labelled nodes; "
            f"add --metric r2 if they are numbers to regress, or else "
            f"--metric accuracy")
    if metric == 'roc_auc' and len(ids) > 2:
        raise UsageError(f"ROC AUC needs two classes, and 'y' has {len(ids)}")
    classes = np.full(len(y), -1, np.int64)
    classes[known] = numbers
    return torch.from_numpy(classes)
