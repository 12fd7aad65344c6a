"""Reads a user's labels, and divides them into folds."""
from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn.model_selection import StratifiedKFold
from torch import Tensor
from torch_geometric.data import Data

from ..sources import Source
from ..train.reading import label_table, read_mask, refuse_padding
from ..train.tasks import MULTICLASS, MULTILABEL, REGRESSION, TASKS, Task

NUM_FOLDS = 5
HIDDEN_PARTS = 4  # Labelled nodes hide their labels in so many turns.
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
    """``y`` holds the labels of the training and validation nodes alone.

    A fold lists its training nodes and its validation nodes. A ``val_mask``
    gives the only fold.
    """
    targets: Targets
    y: Tensor
    nodes: Tensor
    folds: list[tuple[Tensor, Tensor]]

    @staticmethod
    def of(data: Data, num_nodes: int, split: int | None, are_numbers: bool,
           seed: int, are_named: bool = False) -> 'Labels':
        """Columns that ``are_named`` cannot be one-hot classes by mistake."""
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
        folds = _folds(y, train, val if 'val_mask' in data else None, seed)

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
        elif not are_named:
            _check_several(y[train | val])
        dtype = table.dtype if table.is_floating_point() else torch.float64
        targets = Targets(
            task.name, classes, mean,
            deviation.clamp(min=torch.finfo(torch.float32).tiny).maximum(
                1e-12 * mean.abs()),
            torch.empty(0, *data.y.shape[1:],
                        dtype=torch.promote_types(dtype, torch.float32)))
        return Labels(targets, targets.encode(table, train | val),
                      (train | val).nonzero().flatten(), folds)

    def prior(self) -> Tensor:
        """The mean label. No class or label has a share of 0 or 1."""
        count = self.targets.num_outputs
        if self.targets.task is REGRESSION:
            return torch.zeros(count, dtype=torch.float32)
        ones, known = label_sums(self.y[self.nodes], count).sum(
            dim=0).tensor_split([count])
        return (ones + 0.5) / (known + (
            count / 2 if self.targets.task is MULTICLASS else 1))


def as_answer(task: Task, logits: Tensor) -> Tensor:
    """Probabilities, or standardised numbers."""
    if task is MULTICLASS:
        return logits.softmax(dim=-1)
    return logits.sigmoid() if task is MULTILABEL else logits


def as_logits(task: Task, answer: Tensor) -> Tensor:
    if task is MULTICLASS:
        return answer.clamp(min=1e-30).log()
    return answer.logit(eps=1e-7) if task is MULTILABEL else answer


def label_sums(y: Tensor, num_outputs: int, limit: float = 6) -> Tensor:
    """A column for each output, with 0 for no label. Then 1 where a label is
    known: in one column for classes, and else in one for each output."""
    if y.is_floating_point():
        # One wild number must not reach every node around it.
        return torch.cat([y.nan_to_num().clamp(-limit, limit), ~y.isnan()], 1)
    classes = torch.arange(num_outputs, device=y.device)
    return torch.cat([y[:, None] == classes, y[:, None] >= 0], dim=1).float()


def without_own(rows: Callable[[Tensor], Tensor], task: Task, y: Tensor,
                nodes: Tensor) -> Tensor:
    """``rows`` maps labels to a row for each of the nodes. Here, it is called
    so that no node's row reads that node's own label."""
    known = task.is_known(y)[nodes].nonzero().flatten()
    out = None if len(known) == len(nodes) else rows(y)
    order = torch.randperm(len(known),
                           generator=torch.Generator().manual_seed(0))
    for part in known[order].chunk(HIDDEN_PARTS) if len(known) else ():
        found = rows(y.index_put((nodes[part], ), task.blank(y, len(part))))
        out = found if out is None else out.index_put_((part, ), found[part])
    assert out is not None
    return out


def split_nodes(y: Tensor, seed: int) -> list[Tensor]:
    """The rows of each fold, which takes alike from every class."""
    strata = torch.zeros(len(y), dtype=torch.long)
    if y.dim() == 1:
        strata = y.unique(return_inverse=True)[1]
    elif ((y == 0) | (y == 1) | y.isnan()).all():  # By a row's rarest label.
        strata = ((y == 1) / (y == 1).sum(dim=0).clamp(min=1)).argmax(dim=1)
        strata = strata.where((y == 1).any(dim=1), y.size(1))
    counts = strata.bincount()
    count = min(NUM_FOLDS, int(counts.max()))
    if count < 2:
        return list(torch.arange(len(y)).chunk(NUM_FOLDS))
    # scikit-learn warns of a class that has fewer nodes than there are folds.
    strata = strata.where(counts[strata] >= count, counts.argmax())
    splitter = StratifiedKFold(count, shuffle=True, random_state=seed % 2**32)
    return [torch.from_numpy(val) for _, val in splitter.split(strata, strata)]


def mask_or_none(data: Data, name: str, split: int | None,
                 table: Tensor) -> Tensor:
    """A mask that is missing selects no node."""
    if f'{name}_mask' in data:
        return read_mask(data, name, split, table)
    return torch.zeros(len(table), dtype=torch.bool)


def _folds(y: Tensor, train: Tensor, val: Tensor | None,
           seed: int) -> list[tuple[Tensor, Tensor]]:
    for name, mask in (('training', train), ('validation', val)):
        if mask is not None and not mask.any():
            raise ValueError(f"No {name} node has a label in 'data.y'")
    nodes = train.nonzero().flatten()
    if val is not None:
        if (shared := int((train & val).sum())) > 0:
            raise ValueError(f"'data.train_mask' and 'data.val_mask' share "
                             f"{shared} nodes. Make them disjoint, or delete "
                             f"'val_mask' to have nodes held out")
        return [(nodes, val.nonzero().flatten())]
    if (y[nodes].unique(return_counts=True)[1].max() if y.dim() == 1 else
            len(nodes)) < 3:
        raise ValueError(
            f"The {len(nodes)} labels are too few to hold any out for "
            f"validation, which takes three of one kind. Label more nodes")
    return [(nodes[~torch.isin(nodes, nodes[part])], nodes[part])
            for part in split_nodes(y[nodes], seed)]


def _check_several(y: Tensor) -> None:
    if not (y == 0).any():
        raise ValueError("'data.y' holds no 0. A negative label means none, "
                         "so turn the labels -1 and 1 into 0 and 1")
    if (y.sum(dim=1) <= 1).all():
        raise ValueError(
            "No row of 'data.y' holds more than one 1. If these are classes, "
            "pass 'y.argmax(dim=1)', with -1 for a row that has no label. If "
            "each column is a question of its own, fit each column alone")


def refuse_outliers(y: Tensor, source: Source) -> None:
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
            name = (repr(source.names[i]) if source.names else
                    f"{i} of 'data.y'")
            raise ValueError(
                f"Column {name} has {len(nodes)} of its values far beyond all "
                f"others, such as {float(column[nodes[0]]):g} at node "
                f"{source.name(int(nodes[0]))!r}. They would decide the whole "
                f"fit. If they are mistakes or mean 'unknown', set them to "
                f"NaN. If they are real, fit the logarithm, or pass "
                f"'keep_outliers=True'")
