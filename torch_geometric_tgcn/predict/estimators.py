"""The predictors that users call."""
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import OptTensor
from tqdm.auto import tqdm

from .. import threads
from ..matrices.checks import check_count
from ..signals import has_sparse_layout
from ..train.reading import label_table
from ..train.tasks import MULTICLASS, REGRESSION
from . import fitted, report
from .aggregates import Aggregates, GraphInputs
from .budget import Plan, refuse_too_large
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
from .readable import Readable
from .recipes import Size, taylornet
from .trainer import Trainer

Self = TypeVar('Self', bound='NodePredictor')
BAR = '{l_bar}{bar}| [{elapsed}<{remaining}]'
# Threads gain little on a graph where `TaylorNet` has less work in an epoch.
THREADED_WORK = 8e5  # CiteSeer has 7e5.
NO_INTERVALS = ("This model was fitted by a release that measured no "
                "intervals. Fit it again")


@dataclass(eq=False, kw_only=True)
class NodePredictor(BaseEstimator):
    """The base of :class:`.NodeClassifier` and :class:`.NodeRegressor`. It
    trains several models, and weighs them by their loss on validation nodes.

    Args:
        seed: Decides the folds and every random draw.
        budget: Scales the work. Below 1, each member trains for fewer steps.
            Above, for more, and the best ones get more copies.
        metric: What the scores measure. It changes no prediction. The default
            is :obj:`"accuracy"` for one class a node, :obj:`"roc_auc"` for
            several labels, and :obj:`"r2"` for numbers. The first two may also
            have :obj:`"roc_auc"` or :obj:`"average_precision"`, and several
            labels :obj:`"micro_f1"`.
        directed: Whether the edges' directions mean something. By default,
            the validation nodes decide.
        read_labels: If :obj:`False`, no member takes labels as input.
        device: Where the graph networks run. Results are on the CPU.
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

        After Ctrl-C, it warns and returns with the finished members.

        Args:
            data: The graph. Its :obj:`x`, :obj:`edge_weight` and masks are
                optional. Without a :obj:`val_mask`, it validates on folds of
                the training labels.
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
            refuse_too_large(data.num_edges, self.budget)
            self._train(data, labels, split, seed)
        if self.interrupted_:
            warnings.warn("Training was interrupted. The model keeps the "
                          "members that were finished", stacklevel=4)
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
            inputs, shown = self._inputs(data, read_labels)
            answer, graph = result.mixture.answer(inputs, shown), inputs.graph
            table = label_table(data, len(answer))
            mask = result.readable.test_mask(data, graph, result.targets,
                                             read_labels, new_labels)
            y = result.targets.encode(table, mask)[mask]
            if result.targets.task is MULTICLASS and (y < 0).any():
                # A class that the fit never saw is a mistake.
                y = y.masked_fill(y < 0, answer.size(1))
                answer = torch.nn.functional.pad(answer, (0, 1))
            return report.score(result.targets.task, result.mixture.metric,
                                answer[mask], y)

    def summary(self) -> str:
        """Returns the validation scores, with their intervals and beside
        those of a constant and of the features alone, and then each member's
        score and weight."""
        result = self._fitted
        return report.summary(result.mixture, result.val_score, result.scores)

    @property
    def val_score_(self) -> float:
        """The score on the validation nodes. Each is answered by a model that
        its own label neither trained nor chose."""
        return self._fitted.val_score

    @property
    def val_interval_(self) -> tuple[float, float]:
        """The 95% confidence interval of :attr:`val_score_`."""
        result = self._fitted
        if not result.scores:
            raise AttributeError(NO_INTERVALS)
        return result.scores[result.mixture.metric][1:3]

    @property
    def weights_(self) -> dict[str, float]:
        """The weight of each member that takes part."""
        return dict(self._fitted.mixture.blend().weights)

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

    def _train(self, data: Data, labels: Labels, split: int | None,
               seed: int) -> None:
        reading: Reading = ('as given' if self.directed in (None, True) else
                            'undirected')
        graph = Graph.of(data, reading)
        refuse_unread(data, graph)
        features = Features.measure(data.x, graph)
        x = features(data.x, graph)
        size = Size(
            graph.num_nodes, graph.both_ways.nnz, labels.targets.num_outputs,
            len(labels.folds[0][0]), labels.targets.task_name, x.size(1),
            4 * len(x.values()) if has_sparse_layout(x) else x.numel(),
            len(features.fill) > 0,
            len(features.fill) - len(features.ranked) > TABLE_WIDTH,
            graph.is_directed, graph.is_weighted, features.dropout())
        plan = Plan.of(size, float(self.budget), self.read_labels,
                       len(labels.folds))
        metric = report.choose_metric(labels, labels.folds[:plan.num_folds],
                                      self.metric)
        readable = Readable.of(data, graph, labels, split)

        def train(progress: tqdm) -> None:
            aggregates = Aggregates.measure(x, features, graph, labels,
                                            plan.num_hops)
            inputs = GraphInputs(x, graph, self._checked_device(), aggregates)
            trainer = Trainer(plan, inputs, labels, seed, bool(self.directed),
                              progress)
            was_interrupted = False
            try:
                trainer.run()
            except KeyboardInterrupt:
                if not trainer.trials:
                    raise
                was_interrupted = True
            mixture, scores = trainer.mixture(metric)
            self._result = fitted.Fitted(
                features, labels.targets, readable, mixture,
                graph.weights_differ, reading, scores[metric].model,
                was_interrupted, scores, aggregates)

        with tqdm(total=1, bar_format=BAR, leave=False,
                  disable=not self.progress_bar) as progress:
            if taylornet(size).work < THREADED_WORK:
                threads.run_alone(train, progress)
            else:
                train(progress)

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
            return self._fitted.mixture.answer(
                *self._inputs(on_cpu(data), read_labels))

    def _inputs(self, data: Data,
                read_labels: bool) -> tuple[GraphInputs, OptTensor]:
        """The graph as the members take it, and the labels that they may read.
        """
        result, graph, y = self._fitted, self._graph(data), None
        x = result.features(data.x, graph)
        if read_labels and self.read_labels:
            y = result.readable.labels(data, graph.num_nodes, result.targets)
        return GraphInputs(x, graph, self._checked_device(),
                           result.aggregates), y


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

    def predict_interval(self, data: Data, coverage: float = 0.9, *,
                         read_labels: bool = True) -> tuple[Tensor, Tensor]:
        """Returns a lower and an upper bound for each number.

        Their distance from the prediction is a quantile of the validation
        nodes' errors. So it holds in the mean over nodes like those.

        Args:
            data: As for :meth:`~.NodePredictor.predict`.
            coverage: The share of the true numbers that the bounds enclose.
            read_labels: If :obj:`False`, no label is read.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"'coverage' must be above 0 and below 1 (got "
                             f"{coverage!r})")
        result = self._fitted
        if not result.scores:
            raise ValueError(NO_INTERVALS)
        mixture, decode = result.mixture, result.targets.decode
        with _plain_torch(self._checked_device()):
            inputs, y = self._inputs(on_cpu(data), read_labels)
            near, far = (
                mixture.blend(flag, inputs.graph.is_directed).margin(coverage)
                for flag in (True, False))
            margin = near.where(mixture.is_near(inputs.graph, y), far)
            answer = mixture.answer(inputs, y)
            return decode(answer - margin), decode(answer + margin)

    def _check_labels(self, data: Data, labels: Labels) -> None:
        if not self.keep_outliers:
            is_seen = labels.targets.task.is_known(labels.y)[:, None]
            refuse_outliers(label_table(data, len(is_seen)).double().where(
                is_seen, math.nan))
