"""Reads a user's labels, and holds some out for validation."""
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..train.reading import label_table, read_mask, refuse_padding
from ..train.tasks import MULTICLASS, MULTILABEL, REGRESSION, TASKS, Task

HELD_OUT = 5  # One label in so many, where there is no `val_mask`.
# Outliers are so many times as far from the median as any other number, and
# there are so many other numbers for each distinct one of them.
OUTLIER_GAP, INLIERS = 10, 9


class Targets(NamedTuple):
    """Translates between a user's labels and those that a network learns."""
    task_name: str
    classes: Tensor  # The user's id of each output, unless those are numbers.
    mean: Tensor
    deviation: Tensor
    like: Tensor  # No rows, in the dtype and the shape of a prediction.

    @property
    def task(self) -> Task:
        return TASKS[self.task_name]

    @property
    def num_outputs(self) -> int:
        return len(self.classes)

    def encode(self, table: Tensor, seen: Tensor) -> Tensor:
        """The labels of the nodes ``seen``. An unknown class counts as none.
        """
        if table.size(1) != len(self.mean):
            raise ValueError(f"'data.y' has {table.size(1)} columns, but the "
                             f"model was fitted on {len(self.mean)}")
        y = self.task.encode(table[seen], torch.float64)
        if self.task is MULTICLASS:
            y = torch.searchsorted(self.classes, y).where(
                torch.isin(y, self.classes), -1)
        else:
            y = ((y - self.mean) / self.deviation).clamp(-1e15, 1e15).float()
        return self.task.blank(y, len(table)).index_put_((seen, ), y)

    def decode(self, answer: Tensor) -> Tensor:
        """Turns probabilities, or standardised numbers, into labels."""
        if self.task is MULTICLASS:
            return self.classes[answer.argmax(dim=1)]
        if self.task is MULTILABEL:
            return (answer > 0.5).long()
        numbers = answer * self.deviation + self.mean
        return numbers.reshape(-1, *self.like.shape[1:]).to(self.like.dtype)


class Labels(NamedTuple):
    """``y`` holds the labels of the training and validation nodes alone."""
    targets: Targets
    y: Tensor
    train: Tensor
    val: Tensor

    @staticmethod
    def of(data: Data, num_nodes: int, split: int | None, are_numbers: bool,
           seed: int) -> 'Labels':
        table = label_table(data, num_nodes)
        task = (REGRESSION if are_numbers else
                MULTICLASS if table.size(1) == 1 else MULTILABEL)
        train, val = (mask_or_none(data, name, split, table)
                      for name in ('train', 'val'))
        if 'train_mask' not in data:
            train = ~(val | mask_or_none(data, 'test', split, table))
        seen = train | val
        refuse_padding(data, task, table, seen)
        if task is MULTICLASS and (table[seen] % 1 > 0).any():
            raise ValueError("'data.y' holds fractions, which are no classes."
                             " For numbers, use 'NodeRegressor'")
        y = task.encode(table[seen], torch.float64)
        y = task.blank(y, num_nodes).index_put_((seen, ), y)
        train, val = train & task.is_known(y), val & task.is_known(y)
        if 'val_mask' not in data:
            val = _hold_out(train, y if task is MULTICLASS else None, seed)
            train = train & ~val
        _check_parts(train, val)

        classes = torch.arange(table.size(1))
        mean = torch.zeros(table.size(1), dtype=torch.float64)
        deviation = torch.ones_like(mean)
        if task is MULTICLASS:
            classes = y[train | val].unique()
            if len(y[train].unique()) < 2:
                raise ValueError(
                    "The training nodes hold only one class. A negative label"
                    " means none, so turn the classes -1 and 1 into 0 and 1")
        elif (is_empty := y[train].isnan().all(dim=0)).any():
            raise ValueError(f"Column {int(is_empty.nonzero()[0])} of "
                             f"'data.y' has no label on any training node")
        elif task is REGRESSION:
            mean = y[train].nanmean(dim=0)
            deviation, wider = ((y[part] - mean).square().nanmean(dim=0).sqrt()
                                for part in (train, train | val))
            deviation = deviation.where(deviation > 1e-12 * mean.abs(), wider)
        else:
            _check_several(y[train | val])
        dtype = table.dtype if table.is_floating_point() else torch.float64
        targets = Targets(
            task.name, classes, mean,
            deviation.clamp(min=torch.finfo(torch.float32).tiny).maximum(
                1e-12 * mean.abs()),
            torch.empty(0, *data.y.shape[1:],
                        dtype=torch.promote_types(dtype, torch.float32)))
        return Labels(targets, targets.encode(table, train | val), train, val)


def mask_or_none(data: Data, name: str, split: int | None,
                 table: Tensor) -> Tensor:
    """A mask that is missing selects no node."""
    if f'{name}_mask' in data:
        return read_mask(data, name, split, table)
    return torch.zeros(len(table), dtype=torch.bool)


def _hold_out(labelled: Tensor, classes: Tensor | None, seed: int) -> Tensor:
    """Takes alike from each class, and nothing from one of under three."""
    nodes = labelled.nonzero().flatten()
    nodes = nodes[torch.randperm(
        len(nodes), generator=torch.Generator().manual_seed(seed))]
    rank = torch.arange(len(nodes))
    if classes is not None:
        ordered, order = classes[nodes].sort(stable=True)
        nodes, rank = nodes[order], rank - torch.searchsorted(ordered, ordered)
    held = nodes[rank % HELD_OUT == 2]
    if len(nodes) > 0 and len(held) == 0:
        raise ValueError(
            f"The {len(nodes)} labels are too few to hold any out for "
            f"validation, which takes three of one kind. Label more nodes, or"
            f" set 'data.val_mask'")
    return torch.zeros_like(labelled).index_fill_(0, held, True)


def _check_parts(train: Tensor, val: Tensor) -> None:
    for name, mask in (('training', train), ('validation', val)):
        if not mask.any():
            raise ValueError(f"No {name} node has a label in 'data.y'")
    if (shared := int((train & val).sum())) > 0:
        raise ValueError(f"'data.train_mask' and 'data.val_mask' share "
                         f"{shared} nodes. Make them disjoint, or delete "
                         f"'val_mask' to have nodes held out")


def _check_several(y: Tensor) -> None:
    if not (y == 0).any():
        raise ValueError("'data.y' holds no 0. A negative label means none, "
                         "so turn the labels -1 and 1 into 0 and 1")
    if (y.sum(dim=1) <= 1).all():
        raise ValueError(
            "No row of 'data.y' holds more than one 1. If these are classes, "
            "pass 'y.argmax(dim=1)', with -1 for a row that has no label. If "
            "each column is a question of its own, fit each column alone")


def refuse_outliers(y: Tensor) -> None:
    """Raises if a few numbers lie far beyond all others, and would make up
    most of the squared error. Nodes without a label have NaN."""
    for i, column in enumerate(y.t()):
        distance = (column - column.nanmedian()).abs()
        # In a column that is mostly zeros, the other values set the scale.
        steps, counts = distance[distance > 0].unique(return_counts=True)
        error = (counts * steps.square()).cumsum(0)
        is_gap = ((steps[1:] > OUTLIER_GAP * steps[:-1])
                  & (error[-1:] > 2 * error[:-1])
                  & (counts.cumsum(0) >= INLIERS * torch.arange(
                      len(steps)).flip(0))[:-1])
        if is_gap.any():
            nodes = (distance >= steps[1:][is_gap][0]).nonzero().flatten()
            raise ValueError(
                f"Column {i} of 'data.y' has {len(nodes)} of its values far "
                f"beyond all others, such as {float(column[nodes[0]]):g} at "
                f"node {int(nodes[0])}. They would decide the whole fit. If "
                f"they are mistakes or mean 'unknown', set them to NaN. If "
                f"they are real, fit the logarithm, or pass "
                f"'keep_outliers=True'")
