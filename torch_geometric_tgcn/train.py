"""Fits one node classifier on one split."""
import copy
import inspect
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.typing import Adj

from .matrices.writer import (
    holds_matrix,
    refuse_second_normalisation,
    refuse_unclear_weights,
)
from .signals import working_dtype

__all__ = ['History', 'accuracy', 'fit', 'roc_auc']

Metric = Callable[[Tensor, Tensor], float]


@dataclass
class History:
    """What :func:`fit` saw. Each list has one value for each epoch.

    Attributes:
        loss: The training loss.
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


def accuracy(logits: Tensor, y: Tensor) -> float:
    """The share of labelled nodes whose largest logit is their class.

    A negative label means none. A NaN among the logits gives NaN.
    """
    logits, y = _labelled(logits, y)
    if logits.isnan().any():
        return math.nan
    return int((logits.argmax(dim=1) == y).sum()) / len(y)


def roc_auc(logits: Tensor, y: Tensor) -> float:
    """The area under the ROC curve, for the classes 0 and 1.

    A negative label means none. A NaN among the logits gives NaN.
    """
    logits, y = _labelled(logits, y)
    if logits.size(1) != 2 or y.all() or not y.any():
        raise ValueError("ROC AUC needs two logits for each node, and nodes "
                         "of both the classes 0 and 1")
    # A difference in 16 bits would round distinct margins into ties.
    margin = logits.to(working_dtype(logits)).diff().flatten()
    if margin.isnan().any():
        return math.nan
    negative, positive = margin[y == 0].sort().values, margin[y == 1]
    # The mean of the two ranks counts a tie as half.
    wins = (torch.searchsorted(negative, positive) +
            torch.searchsorted(negative, positive, right=True))
    return int(wins.sum()) / (2 * len(negative) * len(positive))


def fit(
    model: torch.nn.Module,
    data: Data,
    *,
    split: int | None = None,
    epochs: int = 200,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    patience: int | None = None,
    metric: Metric = accuracy,
    on_epoch: Callable[[History], object] | None = None,
    **inputs: Any,
) -> History:
    """Trains with Adam and cross-entropy, on the whole graph at once.

    The model ends in evaluation mode, with the weights of the best validation
    epoch; the lower validation loss settles a tie. Test nodes are scored once,
    after that choice. A node with a negative label counts in no loss and no
    score. The defaults are the paper's.

    Args:
        model: Called as :obj:`model(x, edge_index)`, with
            :obj:`edge_weight=` if the data has it, and :obj:`degree=` if it
            takes that and a matrix transform stored it. If it has a method
            :obj:`parameter_groups(lr, weight_decay)`, Adam gets those groups.
        data: Holds :obj:`x`, :obj:`y`, :obj:`edge_index` or :obj:`adj_t`,
            :obj:`train_mask`, :obj:`val_mask` and optionally :obj:`test_mask`.
        split: The column to take from masks that hold several splits.
        epochs: The largest number of epochs.
        lr: The learning rate.
        weight_decay: The weight decay.
        patience: Stops after this many epochs with no new best.
        metric: Maps logits and labels to a score. Higher is better.
        on_epoch: Called with the history after each epoch.
        **inputs: Further arguments of the model, such as :obj:`n_id`.
    """
    if epochs < 1:
        raise ValueError(f"'epochs' must be at least 1 (got {epochs})")
    graph, inputs = _model_inputs(model, data, inputs)
    y = _labels(data)
    train, val, test = _split(data, y, split)
    y_train, y_val = y[train], y[val]

    def predict() -> Tensor:
        model.eval()
        with torch.no_grad():
            return model(data.x, graph, **inputs)

    logits = predict()  # Gives lazy parameters their shapes.
    if logits.dim() != 2 or len(logits) != len(y):
        raise ValueError(f"The model must return a row of logits for each of "
                         f"the {len(y)} nodes (got {list(logits.shape)})")
    _check_classes(y[torch.cat([train, val, test])], logits.size(1))
    optimizer = _adam(model, lr, weight_decay)
    history, best, best_state = History(), (-float('inf'), 0.0), {}
    for epoch in range(epochs):
        model.train()
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = cross_entropy(model(data.x, graph, **inputs)[train], y_train)
        loss.backward()
        optimizer.step()
        history.loss.append(loss.item())  # Waits for an accelerator.
        history.step_seconds.append(time.perf_counter() - start)

        logits = predict()
        history.train_score.append(metric(logits[train], y_train))
        history.val_score.append(metric(logits[val], y_val))
        history.val_loss.append(cross_entropy(logits[val], y_val).item())
        standing = (history.val_score[-1], -history.val_loss[-1])
        if standing > best and logits[val].isfinite().all():
            best, history.best_epoch = standing, epoch
            best_state = copy.deepcopy(model.state_dict())
        if on_epoch is not None:
            on_epoch(history)
        if patience is not None and epoch - history.best_epoch >= patience:
            break

    if not best_state:
        raise FloatingPointError("No epoch gave finite outputs and a score. "
                                 "Check the features and the metric for NaN, "
                                 "or lower 'lr'")
    model.load_state_dict(best_state)
    if len(test) > 0:
        history.test_score = metric(predict()[test], y[test])
    return history


def _adam(model: Any, lr: float, weight_decay: float) -> torch.optim.Adam:
    groups = (model.parameter_groups(lr, weight_decay) if hasattr(
        model, 'parameter_groups') else model.parameters())
    return torch.optim.Adam(groups, lr=lr, weight_decay=weight_decay,
                            fused=True)


def _model_inputs(model: torch.nn.Module, data: Data,
                  given: dict[str, Any]) -> tuple[Adj, dict[str, Any]]:
    """The graph, and the model's further arguments."""
    graph = data.get('edge_index', data.get('adj_t'))
    if data.x is None or graph is None:
        raise ValueError("'fit' needs 'data.x', and a graph as "
                         "'data.edge_index' or 'data.adj_t'")
    refuse_second_normalisation(model, data, "'fit'")
    if not given.keys() & {'edge_weight', 'edge_attr'}:
        refuse_unclear_weights(data, "'fit'")

    inputs = dict(given)
    if data.edge_weight is not None:
        inputs.setdefault('edge_weight', data.edge_weight)
    if 'edge_index' not in data and inputs.get('edge_weight') is not None:
        raise ValueError("'edge_weight' stands beside 'data.adj_t', where "
                         "PyG's layers ignore it. Store the weights as the "
                         "matrix's values")
    if (holds_matrix(data) and 'degree' in data
            and 'degree' in inspect.signature(model.forward).parameters):
        inputs.setdefault('degree', data.degree)
    return graph, inputs


def _labelled(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Returns ``[nodes, classes]`` and ``[nodes]``, without the unlabelled."""
    rows = logits.shape[:-1]
    if not rows or y.shape not in (rows, (*rows, 1)):
        raise ValueError(
            f"A metric needs a row of logits and one class for each node (got"
            f" the shapes {list(logits.shape)} and {list(y.shape)})")
    known = y.flatten() >= 0
    logits, y = logits.flatten(end_dim=-2)[known], y.flatten()[known]
    if len(y) == 0:
        raise ValueError("No node has a label, so there is nothing to score")
    if y.is_floating_point() and y.frac().any():
        raise ValueError("The labels must be whole numbers")
    _check_classes(y, logits.size(1))
    return logits, y


def _check_classes(y: Tensor, num_outputs: int) -> None:
    if (highest := int(y.max())) >= num_outputs:
        raise ValueError(
            f"A node has the label {highest}, but the model has only "
            f"{num_outputs} outputs. Number the classes from 0 with an output"
            f" for each, and give unlabelled nodes a negative label")


def _labels(data: Data) -> Tensor:
    y = data.y
    if y is None or y.is_floating_point() or y.numel() != data.x.size(0):
        raise ValueError("'data.y' must hold one integer class for each node")
    return y.flatten().long()


def _split(data: Data, y: Tensor, split: int | None) -> list[Tensor]:
    """The labelled training, validation and test nodes."""
    known = y >= 0
    train, val = (_mask(data, name, split) for name in ('train', 'val'))
    test = (_mask(data, 'test', split) if 'test_mask' in data else
            torch.zeros_like(known))
    for name, mask in (('train', train), ('val', val)):
        if not (mask & known).any():
            raise ValueError(f"'data.{name}_mask' selects no node that has a "
                             f"label")
    if (train & ~known).any() and len(y[train & known].unique()) == 1:
        raise ValueError("A negative label means none, which leaves one class"
                         " to train on. Turn the classes -1 and 1 into 0 and "
                         "1")
    return [(mask & known).nonzero().flatten() for mask in (train, val, test)]


def _mask(data: Data, name: str, split: int | None) -> Tensor:
    key = f'{name}_mask'
    if key not in data:
        raise ValueError(f"'data.{key}' is missing. Add masks, for example "
                         f"with PyG's 'RandomNodeSplit'")
    mask = torch.as_tensor(data[key], device=data.y.device)
    if (mask.dim() not in (1, 2) or len(mask) != data.x.size(0)
            or (mask != mask.bool()).any()):
        raise ValueError(f"'data.{key}' must hold True or False for each of "
                         f"the {data.x.size(0)} nodes. Turn indices into a "
                         f"mask with PyG's 'index_to_mask'")
    if mask.dim() == 2:
        if split is None or not 0 <= split < mask.size(1):
            raise ValueError(f"'data.{key}' holds {mask.size(1)} splits. Set "
                             f"'split' from 0 to {mask.size(1) - 1}")
        mask = mask[:, split]
    elif split and name == 'train':
        raise ValueError(f"'split={split}' was asked for, but 'data.{key}' "
                         f"holds one split. Drop the option")
    return mask.bool()
