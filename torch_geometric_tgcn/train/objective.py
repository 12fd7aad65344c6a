"""One model on one split: what it is shown, its loss and its scores."""
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from .. import draws
from .consistency import Consistency
from .metrics import Metric
from .reading import Labelled, read_inputs, read_labels
from .tasks import MULTICLASS, Loss


class Evaluation(NamedTuple):
    train_score: float
    val_score: float
    val_loss: float
    is_finite: bool


class Objective:
    """Takes the arguments of :func:`fit`, and checks them with one pass."""
    def __init__(self, model: torch.nn.Module, data: Data,
                 inputs: dict[str, Any], *, split: int | None,
                 task: str | None, loss: Loss | None, metric: Metric | None,
                 consistency: Consistency | None,
                 label_share: float | None) -> None:
        self.model, self.data = model, data
        self.graph, self.inputs = read_inputs(model, data, inputs)
        self.task, parts = read_labels(data, split, task)
        self.train, self.val, self.test = parts
        self.loss = self.task.loss if loss is None else loss
        self.metric = self.task.metric if metric is None else metric
        self.consistency, self.label_share = consistency, label_share
        self._check_options()
        out = self.predict()  # Also gives lazy parameters their shapes.
        self.task.check_outputs(torch.cat([part.y for part in parts]),
                                out.size(1))

    def training_loss(self) -> Tensor:
        shown = scored = self.train
        if self.label_share is not None:
            order = torch.randperm(len(shown.y), device=shown.y.device,
                                   generator=draws.generator())
            cut = int(self.label_share * len(order))
            shown, scored = map(self.train.select, (order[:cut], order[cut:]))
        if self.consistency is None:
            return self._loss(self._forward(shown), scored)
        outs = [self._forward(shown) for _ in range(self.consistency.passes)]
        losses = torch.stack([self._loss(out, scored) for out in outs])
        return losses.mean() + self.consistency(outs)

    @torch.no_grad()
    def predict(self) -> Tensor:
        self.model.eval()
        return self._forward(self.train)

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        out = self.predict()
        return Evaluation(self._score(out, self.train),
                          self._score(out, self.val),
                          self._loss(out, self.val).item(),
                          bool(out[self.val.nodes].isfinite().all()))

    def test_score(self) -> float | None:
        if len(self.test.nodes) == 0:
            return None
        return self._score(self.predict(), self.test)

    def _forward(self, shown: Labelled) -> Tensor:
        inputs, num_nodes = self.inputs, self.data.x.size(0)
        if self.label_share is not None:
            y = self.task.blank(shown.y, num_nodes)
            inputs = {**inputs, 'y': y.index_copy_(0, shown.nodes, shown.y)}
        out = self.model(self.data.x, self.graph, **inputs)
        if out.dim() == 1 and self.task is not MULTICLASS:
            out = out[:, None]
        if out.dim() != 2 or len(out) != num_nodes:
            raise ValueError(
                f"The model must return a row of logits or numbers for each "
                f"of the {num_nodes} nodes (got {list(out.shape)})")
        return out

    def _loss(self, out: Tensor, part: Labelled) -> Tensor:
        return self.task.apply(self.loss, out[part.nodes], part.y)

    def _score(self, out: Tensor, part: Labelled) -> float:
        return self.metric(out[part.nodes], part.y)

    def _check_options(self) -> None:
        for name in ('loss', 'metric'):
            if not callable(given := getattr(self, name)):
                raise TypeError(f"'{name}' must be a function of the outputs "
                                f"and the labels (got {given!r})")
        if self.consistency is not None:
            if not isinstance(self.consistency, Consistency):
                raise TypeError(f"'consistency' must be a 'Consistency' (got "
                                f"{self.consistency!r})")
            if self.task is not MULTICLASS:
                raise ValueError(f"The consistency loss needs one class a "
                                 f"node, but the task is '{self.task.name}'")
        if self.label_share is None:
            return
        if not 0 < self.label_share < 1:
            raise ValueError(f"'label_share' must be above 0 and below 1 (got "
                             f"{self.label_share})")
        if 'y' in self.inputs:
            raise ValueError("'label_share' gives the model its 'y'. Drop one "
                             "of the two")
        if torch.isin(self.val.nodes, self.train.nodes).any():
            raise ValueError("With 'label_share', a training node that is in "
                             "'val_mask' too would be scored on a label "
                             "that it reads. Make the masks disjoint")
