"""The predictors that users call."""
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch_geometric.data import Data
from tqdm.auto import tqdm

from ..matrices.checks import check_count
from ..signals import has_sparse_layout
from ..train.reading import label_table
from ..train.tasks import MULTICLASS, REGRESSION
from . import fitted
from .budget import Plan
from .features import TABLE_WIDTH, Features
from .graph import (
    Graph,
    Reading,
    count_nodes,
    has_weights,
    on_cpu,
    refuse_unread,
)
from .labels import Labels, refuse_outliers
from .mixture import Mixture
from .networks import Inputs
from .readable import Readable
from .recipes import Size
from .trainer import Trainer

Self = TypeVar('Self', bound='NodePredictor')
BAR = '{l_bar}{bar}| [{elapsed}<{remaining}]'


@dataclass(eq=False, kw_only=True)
class NodePredictor(BaseEstimator):
    """The base of :class:`.NodeClassifier` and :class:`.NodeRegressor`. It
    trains a few networks, and weighs them by their validation scores.

    Args:
        seed: Decides the held-out nodes and every random draw.
        budget: Scales the work. Below 1, each network trains for fewer
            epochs. Above, for more, and the best ones get more copies.
        metric: What the validation nodes judge by: :obj:`"accuracy"` (the
            default) for one class a node, :obj:`"micro_f1"` for several
            labels, and :obj:`"r2"` for numbers. :obj:`"roc_auc"` (the default
            for several labels) and :obj:`"average_precision"` suit both of the
            first two.
        directed: Whether the edges' directions mean something. By default,
            the validation nodes decide.
        read_labels: If :obj:`False`, no network takes labels as input.
        device: Where the networks run. Results are on the CPU.
        progress_bar: If :obj:`False`, :meth:`fit` prints nothing.
    """
    seed: int = 0
    budget: float = 1.0
    metric: str | None = None
    directed: bool | None = None
    read_labels: bool = True
    device: str | torch.device = 'cpu'
    progress_bar: bool = True

    _predicts_numbers: ClassVar[bool]
    if TYPE_CHECKING:  # It is no option.
        _result: fitted.Fitted = field(init=False)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(self: Self, data: Data, y: None = None, *,
            split: int | None = None) -> Self:
        """Learns the labels :obj:`data.y`, and returns the predictor.

        After Ctrl-C, it warns and returns with the finished networks.

        Args:
            data: The graph. Its :obj:`x`, :obj:`edge_weight` and masks are
                optional. Without a :obj:`val_mask`, a fifth of the training
                labels are held out.
            y: Must be :obj:`None`, which a scikit-learn pipeline passes.
            split: The column to take from masks that hold several splits.
        """
        if y is not None:
            raise ValueError("The labels belong in 'data.y'. Set that, and "
                             "call 'fit(data)'")
        seed = check_count('seed', self.seed)
        if not (isinstance(self.budget, Real) and 0 < self.budget < math.inf):
            raise ValueError(f"'budget' must be a positive number (got "
                             f"{self.budget!r})")
        if self.directed not in (None, True, False):
            raise ValueError(f"'directed' must be True, False or None (got "
                             f"{self.directed!r})")
        split = None if split is None else check_count('split', split)
        with _plain_torch(self._checked_device()):
            data = on_cpu(data)
            labels = Labels.of(data, count_nodes(data), split,
                               self._predicts_numbers, seed)
            self._check_labels(data, labels)
            mixture = Mixture.of(labels, self.metric)
            self._refuse_too_large(data, labels)
            self._train(data, labels, mixture, split, seed)
        if self.interrupted_:
            warnings.warn("Training was interrupted. The model keeps the "
                          "networks that were finished", stacklevel=4)
        return self

    def predict(self, data: Data, *, read_labels: bool = True) -> Tensor:
        """Returns each node's class, its labels as 0 or 1, or its numbers.

        Args:
            data: The fitted graph, or another with the same columns. Its
                labels are read where :obj:`train_mask` or :obj:`val_mask`
                offers them. Without a :obj:`train_mask`, only those of the
                fit are, and it raises if they have changed. No node's
                prediction reads that node's own label.
            read_labels: If :obj:`False`, no label is read.
        """
        return self._fitted.targets.decode(self._answer(data, read_labels))

    def score(self, data: Data, *, read_labels: bool = True,
              new_labels: bool = False) -> float:
        """Returns the metric on :obj:`data.test_mask`, or without that on the
        labelled nodes that are in no other mask and that the fit did not learn
        from.

        Args:
            data: As for :meth:`predict`.
            read_labels: If :obj:`False`, no label is read.
            new_labels: If :obj:`True`, the fit saw none of these labels, as
                with next month's. So it also scores the nodes of the fit.
        """
        result = self._fitted
        with _plain_torch(self._checked_device()):
            data = on_cpu(data)
            graph = self._graph(data)
            answer = self._answer_on(data, graph, read_labels)
            table = label_table(data, len(answer))
            mask = result.readable.test_mask(data, graph, result.targets,
                                             read_labels, new_labels)
            y = result.targets.encode(table, mask)[mask]
            if result.targets.task is MULTICLASS and (y < 0).any():
                # A class that the fit never saw is a mistake.
                y = y.masked_fill(y < 0, answer.size(1))
                answer = torch.nn.functional.pad(answer, (0, 1))
            return result.mixture.score(answer[mask], y)

    def summary(self) -> str:
        """Returns a table of each member's validation score and weight."""
        return self._fitted.mixture.table(self.val_score_)

    @property
    def val_score_(self) -> float:
        """The mixture's score on the validation nodes. Those also chose its
        weights, so new nodes tend to score a little lower."""
        return self._fitted.val_score

    @property
    def weights_(self) -> dict[str, float]:
        """The weight of each member that takes part."""
        return self._fitted.mixture.weights()

    @property
    def n_features_in_(self) -> int:
        """The number of columns of :obj:`data.x`."""
        return len(self._fitted.features.is_kept)

    @property
    def interrupted_(self) -> bool:
        """Whether Ctrl-C ended the fit."""
        return self._fitted.was_interrupted

    def __sklearn_is_fitted__(self) -> bool:
        return '_result' in vars(self)

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), estimator_type=(
            'regressor' if self._predicts_numbers else 'classifier'))

    def save(self, path: str | os.PathLike) -> None:
        """Writes one file, which holds no pickle. A failure leaves any old
        file as it was."""
        options = self.get_params()
        del options['device'], options['progress_bar']
        fitted.write(Path(path).expanduser(), self._fitted, options)

    @classmethod
    def load(cls: type[Self], path: str | os.PathLike,
             device: str | torch.device = 'cpu') -> Self:
        """Opens a saved predictor, to run on this device."""
        result, options = fitted.read(Path(path).expanduser())
        holds_numbers = result.targets.task is REGRESSION
        if holds_numbers != cls._predicts_numbers:
            kind = NodeRegressor if holds_numbers else NodeClassifier
            raise ValueError(f"'{path}' holds a {kind.__name__}. Open it with"
                             f" '{kind.__name__}.load'")
        model = cls(**options, device=device)
        model._result = result
        return model

    @property
    def _fitted(self) -> fitted.Fitted:
        check_is_fitted(self)
        return self._result

    def _checked_device(self) -> torch.device:
        try:
            return torch.zeros(1, device=self.device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"The device {self.device!r} is not available: "
                             f"{error}") from error

    def _check_labels(self, data: Data, labels: Labels) -> None:
        """A subclass may refuse more."""

    def _refuse_too_large(self, data: Data, labels: Labels) -> None:
        """Judges by the least that the graph may need, and names the most."""
        try:
            self._plan(labels, data.num_edges, 0, 0)
            return
        except ValueError:
            columns = 2 * TABLE_WIDTH + data.num_node_features
        self._plan(labels, 2 * data.num_edges, columns,
                   len(labels.y) * columns)

    def _train(self, data: Data, labels: Labels, mixture: Mixture,
               split: int | None, seed: int) -> None:
        reading: Reading = ('as given' if self.directed in (None, True) else
                            'undirected')
        graph, device = Graph.of(data, reading), self._checked_device()
        refuse_unread(data, graph)
        readable = Readable.of(data, graph, labels, split)

        def start(features: Features) -> Trainer:
            x = features(data.x, graph)
            plan = self._plan(
                labels, graph.both_ways.nnz, x.size(1),
                4 * len(x.values()) if has_sparse_layout(x) else x.numel(),
                is_directed=graph.is_directed, is_weighted=graph.is_weighted,
                dropout=features.dropout())
            progress.total += (plan.work(plan.recipes[0]) if progress.total
                               else plan.allowance * (1 + 1e-6))
            return Trainer(replace(mixture, members=[]), plan,
                           Inputs.of(x, graph, device), labels, seed,
                           bool(self.directed), progress)

        features, *others = Features.measure(data.x, graph).readings()
        with tqdm(total=0, bar_format=BAR, leave=False,
                  disable=not self.progress_bar) as progress:
            trainer, was_interrupted = start(features), False
            try:
                trainer.add_first()
                for other in others:
                    (rival := start(other)).add_first()
                    if rival.leads(trainer):
                        features, trainer = other, rival
                    del rival
                trainer.add_others()
            except KeyboardInterrupt:
                if not trainer.mixture.members:
                    raise
                was_interrupted = True
            # Another Ctrl-C then loses only the score.
            self._result = fitted.Fitted(
                features, labels.targets, readable, trainer.mixture,
                graph.weights_differ, reading, math.nan, True)
            answer = trainer.mixture.answer(trainer.inputs, graph,
                                            trainer.shown, False)
        self._result = self._result._replace(
            val_score=mixture.score(answer[labels.val], labels.y[labels.val]),
            was_interrupted=was_interrupted)

    def _plan(self, labels: Labels, num_edges: int, columns: int, cells: int,
              **kind: Any) -> Plan:
        size = Size(len(labels.y), num_edges, columns, cells,
                    labels.targets.num_outputs, int(labels.train.sum()),
                    labels.targets.task is MULTICLASS, **kind)
        return Plan.of(size, float(self.budget), self.read_labels)

    def _graph(self, data: Data) -> Graph:
        result = self._fitted
        graph = Graph.of(data, result.reading)
        if result.is_weighted and not has_weights(data):
            raise ValueError("The model was fitted on weighted edges, but "
                             "'data' has no 'edge_weight'")
        if graph.weights_differ and not result.is_weighted:
            raise ValueError("The model was fitted on edges of one weight, "
                             "but these differ. Drop 'data.edge_weight', and "
                             "list an edge once for each time that it counts")
        return graph

    def _answer(self, data: Data, read_labels: bool) -> Tensor:
        with _plain_torch(self._checked_device()):
            data = on_cpu(data)
            return self._answer_on(data, self._graph(data), read_labels)

    def _answer_on(self, data: Data, graph: Graph,
                   read_labels: bool) -> Tensor:
        result, y = self._fitted, None
        x = result.features(data.x, graph)
        if read_labels and self.read_labels:
            y = result.readable.labels(data, graph.num_nodes, result.targets)
        return result.mixture.answer(
            Inputs.of(x, graph, self._checked_device()), graph, y)


@contextmanager
def _plain_torch(device: torch.device) -> Iterator[None]:
    """Suspends the caller's autocast and default device."""
    # The context of a device slows every call into torch.
    is_moved = torch.get_default_device().type != 'cpu'
    with (torch.device('cpu') if is_moved else nullcontext(),
          torch.autocast('cpu', enabled=False),
          torch.autocast(device.type, enabled=False)):
        yield


class NodeClassifier(NodePredictor):
    """Predicts one class for each node, or several labels, with no tuning.

    :obj:`data.y` holds an integer for each node, or a column of 0 and 1 for
    each label. Negative values and NaN mean no label. The options and the
    other methods are those of :class:`.NodePredictor`.
    """
    _predicts_numbers = False

    @property
    def classes_(self) -> np.ndarray:
        """The class of each column of :meth:`predict_proba`."""
        return self._fitted.targets.classes.numpy().copy()

    def predict_proba(self, data: Data, *, read_labels: bool = True) -> Tensor:
        """Returns each node's probability of each class or label. It takes
        the arguments of :meth:`~.NodePredictor.predict`."""
        return self._answer(data, read_labels).clamp(0, 1)


@dataclass(eq=False, kw_only=True)
class NodeRegressor(NodePredictor):
    """Predicts one or more numbers for each node, with no tuning.

    :obj:`data.y` holds them in any units, with NaN for none. The methods and
    the other options are those of :class:`.NodePredictor`.

    Args:
        keep_outliers: If :obj:`True`, it also fits a few numbers that lie far
            beyond all others. By default it raises, as those often stand for
            "unknown".
    """
    keep_outliers: bool = False

    _predicts_numbers = True

    def _check_labels(self, data: Data, labels: Labels) -> None:
        if not self.keep_outliers:
            is_seen = (labels.train | labels.val)[:, None]
            refuse_outliers(label_table(data, len(is_seen)).double().where(
                is_seen, math.nan))
