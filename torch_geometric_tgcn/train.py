"""Fits one node classifier on one split."""
import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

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
        test_score: The kept weights' metric on the test nodes, if any.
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
    """The share of nodes whose largest logit is their class."""
    return int((logits.argmax(dim=-1) == y).sum()) / y.numel()


def roc_auc(logits: Tensor, y: Tensor) -> float:
    """The area under the ROC curve, for two classes."""
    margin = logits[:, -1] - logits[:, 0]
    negative, positive = margin[y == 0].sort().values, margin[y == 1]
    if logits.size(1) != 2 or not len(negative) or not len(positive):
        raise ValueError("ROC AUC needs two logits for each node, and nodes "
                         "of both classes")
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
    epoch; the lower validation loss settles a tie. Test labels are read once,
    after that choice. The defaults are the paper's.

    Args:
        model: Called as :obj:`model(x, edge_index)`, with
            :obj:`edge_weight=` if the data has it. If it has a method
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
        **inputs: Further arguments of the model, such as :obj:`degree`.
    """
    if epochs < 1:
        raise ValueError(f"'epochs' must be at least 1 (got {epochs})")
    train, val = (_nodes(data, name, split) for name in ('train', 'val'))
    has_test = 'test_mask' in data and bool(data.test_mask.any())
    test = _nodes(data, 'test', split) if has_test else None
    y = _labels(data)
    y_train, y_val = y[train], y[val]
    graph = data.edge_index if 'edge_index' in data else data.adj_t
    if data.edge_weight is not None:
        inputs.setdefault('edge_weight', data.edge_weight)

    def predict() -> Tensor:
        model.eval()
        with torch.no_grad():
            return model(data.x, graph, **inputs)

    predict()  # Gives lazy parameters their shapes.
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
        raise FloatingPointError("No epoch gave finite outputs. Check the "
                                 "features for NaN, or lower 'lr'")
    model.load_state_dict(best_state)
    if test is not None:
        history.test_score = metric(predict()[test], y[test])
    return history


def _adam(model: Any, lr: float, weight_decay: float) -> torch.optim.Adam:
    groups = (model.parameter_groups(lr, weight_decay) if hasattr(
        model, 'parameter_groups') else model.parameters())
    return torch.optim.Adam(groups, lr=lr, weight_decay=weight_decay,
                            fused=True)


def _labels(data: Data) -> Tensor:
    y = data.y
    if y is None or y.is_floating_point() or y.numel() != data.x.size(0):
        raise ValueError("'data.y' must hold one integer class for each node")
    return y.flatten().long()


def _nodes(data: Data, name: str, split: int | None) -> Tensor:
    key = f'{name}_mask'
    if key not in data:
        raise ValueError(f"'data.{key}' is missing. Add masks, for example "
                         f"with PyG's 'RandomNodeSplit'")
    mask = data[key]
    if mask.size(0) != data.x.size(0):
        raise ValueError(f"'data.{key}' has {mask.size(0)} rows, but there "
                         f"are {data.x.size(0)} nodes. Turn indices into a "
                         f"mask with PyG's 'index_to_mask'")
    if mask.dim() == 2:
        if split is None or not 0 <= split < mask.size(1):
            raise ValueError(f"'data.{key}' holds {mask.size(1)} splits. Set "
                             f"'split' from 0 to {mask.size(1) - 1}")
        mask = mask[:, split]
    elif split and name == 'train':
        raise ValueError(f"'split={split}' was asked for, but 'data.{key}' "
                         f"holds one split. Drop the option")
    if not mask.any():
        raise ValueError(f"'data.{key}' selects no node")
    return mask.nonzero().flatten()
