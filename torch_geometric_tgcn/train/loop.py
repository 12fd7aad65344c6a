"""The training loop."""
import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch_geometric.data import Data

from .consistency import Consistency
from .metrics import Metric
from .objective import Objective
from .tasks import Loss


@dataclass
class History:
    """What :func:`fit` saw. Each list has one value for each epoch, and an
    epoch without an evaluation repeats the last one's.

    Attributes:
        loss: The training loss, with the consistency loss if there is one.
        train_score: The metric on the training nodes, without dropout.
        val_score: The metric on the validation nodes.
        val_loss: The loss on the validation nodes.
        step_seconds: The time of the training step, without the evaluation.
        best_epoch: The index of the epoch whose weights were kept.
        test_score: The kept weights' metric on the test nodes, if any has a
            label.
    """
    loss: list[float] = field(default_factory=list)
    train_score: list[float] = field(default_factory=list)
    val_score: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    best_epoch: int = 0
    test_score: float | None = None

    @property
    def best_val_score(self) -> float:
        """The kept weights' metric on the validation nodes."""
        return self.val_score[self.best_epoch]


def fit(
    model: torch.nn.Module,
    data: Data,
    *,
    split: int | None = None,
    task: str | None = None,
    loss: Loss | None = None,
    metric: Metric | None = None,
    consistency: Consistency | None = None,
    label_share: float | None = None,
    epochs: int = 200,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    schedule: Callable[[Adam], LRScheduler] | None = None,
    eval_every: int = 1,
    patience: int | None = None,
    on_epoch: Callable[[History], object] | None = None,
    **inputs: Any,
) -> History:
    """Trains with Adam, on the whole graph at once.

    The model ends in evaluation mode, with the weights of the best validation
    epoch; the lower validation loss settles a tie. It does so too when Ctrl-C
    or an error ends the call. Test nodes are scored once, after that choice.
    A missing label counts in no loss and no score. The defaults are the
    paper's.

    Args:
        model: Called as :obj:`model(x, edge_index)`, with
            :obj:`edge_weight=` if the data has it, and :obj:`degree=` if it
            takes that and a matrix transform stored it. If it has a method
            :obj:`parameter_groups(lr, weight_decay)`, Adam gets those groups.
        data: Holds :obj:`x`, :obj:`y`, :obj:`adj_t` or else :obj:`edge_index`,
            :obj:`train_mask`, :obj:`val_mask` and optionally a
            :obj:`test_mask` that shares no labelled node with those.
        split: The column to take from masks that hold several splits.
        task: :obj:`"multiclass"`, :obj:`"multilabel"` or :obj:`"regression"`.
            By default the training and validation labels tell it, and those
            that suit several tasks are refused. NaN means no label, and so
            does a negative one outside regression.
        loss: Maps outputs and labels to one number. By task, the default is
            cross-entropy, binary cross-entropy on logits, or the mean squared
            error. The last two tasks pass two matrices of one shape, or two
            vectors of the labelled cells if a row has a gap.
        metric: Maps outputs and labels to a score, where higher is better. By
            task, the default is :func:`accuracy`, :func:`roc_auc` or
            :func:`r2`. A row with a gap has NaN there.
        consistency: A second loss, on all nodes.
        label_share: If set, the model also gets labels as :obj:`y=`: classes
            with -1 for none, or else a matrix with NaN for none. In each step
            it gets this share of the training labels, drawn anew, and the
            others give the loss. In evaluation it gets all training labels.
        epochs: The largest number of epochs.
        lr: The learning rate.
        weight_decay: The weight decay.
        schedule: Builds a scheduler of the learning rate from the optimiser.
            It takes a step after each epoch.
        eval_every: Evaluates the first epoch, the last, and every so many.
        patience: Stops at an evaluation this many epochs after the best one.
        on_epoch: Called with the history after each epoch.
        **inputs: Further arguments of the model, such as :obj:`n_id`.
    """
    for name, count in (('epochs', epochs), ('eval_every', eval_every)):
        if count < 1:
            raise ValueError(f"'{name}' must be at least 1 (got {count})")
    objective = Objective(model, data, inputs, split=split, task=task,
                          loss=loss, metric=metric, consistency=consistency,
                          label_share=label_share)
    optimizer = _adam(model, lr, weight_decay)
    scheduler = None if schedule is None else schedule(optimizer)
    if isinstance(scheduler, ReduceLROnPlateau):
        raise ValueError("'ReduceLROnPlateau' needs a score at each step. Use "
                         "a schedule that goes by the epoch")

    history, best, best_state = History(), (-math.inf, 0.0), {}
    try:
        for epoch in range(epochs):
            model.train()
            start = time.perf_counter()
            history.loss.append(_step(objective.training_loss, optimizer))
            history.step_seconds.append(time.perf_counter() - start)
            if scheduler is not None:
                scheduler.step()

            is_due = epoch % eval_every == 0 or epoch == epochs - 1
            if is_due:
                seen = objective.evaluate()
                standing = (seen.val_score, -seen.val_loss)
            history.train_score.append(seen.train_score)
            history.val_score.append(seen.val_score)
            history.val_loss.append(seen.val_loss)
            if is_due and standing > best and seen.is_finite:
                best_state = copy.deepcopy(model.state_dict())
                best, history.best_epoch = standing, epoch
            if on_epoch is not None:
                on_epoch(history)
            if (is_due and patience is not None
                    and epoch - history.best_epoch >= patience):
                break
    finally:
        model.eval()
        if best_state:
            model.load_state_dict(best_state)

    if not best_state:
        raise FloatingPointError("No epoch gave finite outputs and a score. "
                                 "Check the features and the metric for NaN, "
                                 "or lower 'lr'")
    history.test_score = objective.test_score()
    return history


def _adam(model: torch.nn.Module, lr: float, weight_decay: float) -> Adam:
    own = getattr(model, 'parameter_groups', None)
    groups = model.parameters() if own is None else own(lr, weight_decay)
    return Adam(groups, lr=lr, weight_decay=weight_decay, fused=True)


def _step(training_loss: Callable[[], Tensor], optimizer: Adam) -> float:
    optimizer.zero_grad()
    loss = training_loss()
    loss.backward()
    optimizer.step()
    return loss.item()  # Waits for an accelerator.
