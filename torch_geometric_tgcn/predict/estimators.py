"""The predictors that users call."""
import math
import os
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch_geometric.data import Data
from torch_geometric.typing import OptTensor

from .. import sources
from ..matrices.checks import check_count
from ..sources import Source
from ..train.reading import label_table
from ..train.tasks import MULTICLASS, REGRESSION
from . import causes, report, storage
from .aggregates import GraphInputs
from .budget import refuse_too_large
from .fitted import Fitted
from .fitting import fit
from .graph import count_nodes
from .labels import Labels, refuse_outliers

Self = TypeVar('Self', bound='NodePredictor')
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
        _result: Fitted = field(init=False)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(self: Self, data: Any, y: None = None, *,
            label: Hashable | Sequence[Hashable] | None = None,
            edges: Any = None, source: str = 'source', target: str = 'target',
            weight: str | None = None, split: int | None = None) -> Self:
        """Learns the known labels, and returns the predictor.

        After Ctrl-C, it warns and returns with the finished members.

        Args:
            data: A DataFrame of nodes whose index holds their ids, a dict of
                those by kind, or a NetworkX graph. Or a PyG :obj:`Data` or
                :obj:`HeteroData`, with the labels in :obj:`y`.
            y: Must be :obj:`None`, which a scikit-learn pipeline passes.
            label: The nodes' column to predict, or a list of them. A blank
                cell is unknown.
            edges: A DataFrame, or a SciPy sparse matrix with a row for each
                source. For several kinds of node, a dict of those by the kinds
                at their two ends.
            source: The edges' column with the id at which each starts.
            target: The edges' column with the id at which each ends.
            weight: The edges' column of weights. By default it is
                :obj:`"weight"`, if they have that.
            split: The column to take from masks that hold several splits.
        """
        if y is not None:
            raise ValueError("The labels belong in 'data.y', or in the column "
                             "of a table that 'label=' names")
        seed = check_count('seed', self.seed)
        if not (isinstance(self.budget, Real) and 0 < self.budget < math.inf):
            raise ValueError(f"'budget' must be a positive number (got "
                             f"{self.budget!r})")
        if self.directed not in (None, True, False):
            raise ValueError(f"'directed' must be True, False or None (got "
                             f"{self.directed!r})")
        split = None if split is None else check_count('split', split)
        with _plain_torch(self._checked_device()):
            layout = sources.describe(data, edges, self._predicts_numbers,
                                      label=label, source=source,
                                      target=target, weight=weight)
            given = sources.read(data, edges, layout)
            labels = Labels.of(given.data, count_nodes(given.data), split,
                               self._predicts_numbers, seed, bool(given.names))
            self._check_labels(given, labels)
            refuse_too_large(given.data.num_edges, self.budget)
            self._result = fit(
                given, layout, labels, split, seed=seed,
                budget=float(self.budget), metric=self.metric,
                directed=self.directed, read_labels=self.read_labels,
                device=self._checked_device(), progress_bar=self.progress_bar)
        if self.interrupted_:
            warnings.warn("Training was interrupted. The model keeps the "
                          "members that were finished", stacklevel=4)
        return self

    def predict(self, data: Any, *, edges: Any = None,
                read_labels: bool = True) -> Any:
        """Returns each node's class, its labels as 0 or 1, or its numbers.

        Tables give a Series or a DataFrame by id, and PyG's graphs a tensor.
        No node's prediction reads that node's own label.

        Args:
            data: The fitted graph, or another in the same form and with the
                same columns. A table's filled labels are read. PyG's are read
                where :obj:`train_mask` or :obj:`val_mask` offers them. Without
                a :obj:`train_mask`, only those of the fit are, and it raises
                if they have changed.
            edges: As for :meth:`fit`.
            read_labels: If :obj:`False`, no label is read.
        """
        with self._opened(data, edges) as (source, inputs):
            return source.predictions(self._fitted.targets.decode(
                self._fitted.mixture.answer(
                    inputs, self._shown(source, inputs, read_labels))))

    def score(self, data: Any, *, edges: Any = None, read_labels: bool = True,
              new_labels: bool = False) -> float:
        """Returns the metric on the labels that the fit did not learn from,
        and reads none of those.

        In PyG's graphs, they are those of :obj:`test_mask`, or without that
        those in no mask.

        Args:
            data: As for :meth:`predict`.
            edges: As for :meth:`fit`.
            read_labels: If :obj:`False`, no label is read.
            new_labels: If :obj:`True`, the fit saw none of these labels, as
                with later ones of the same nodes. So it also scores the nodes
                of the fit.
        """
        with self._opened(data, edges) as (source, inputs):
            if source.ids is None:  # Moved labels are named before the masks.
                self._shown(source, inputs, read_labels)
            scorer = self._fitted.test_scorer(source, inputs.graph,
                                              read_labels, new_labels)
            return scorer(inputs, self._shown(source, inputs, read_labels))

    def importances(self, data: Any, *, edges: Any = None,
                    repeats: int = 3) -> Any:
        """Returns how far the held-out score falls without each column, the
        :obj:`"(edges)"` and the :obj:`"(known labels)"`, the largest first.

        A column is shuffled among the nodes, and the edges by giving each node
        another's place. It scores the fit's validation nodes, or on another
        graph those that :meth:`score` does. Tables give a Series, and PyG's
        graphs a dict.

        Args:
            data: As for :meth:`predict`.
            edges: As for :meth:`fit`.
            repeats: The number of shuffles in each mean.
        """
        if check_count('repeats', repeats) == 0:
            raise ValueError("'repeats' must be at least 1")
        result = self._fitted
        with self._opened(data, edges) as (source, inputs):
            graph = inputs.graph
            scorer = (result.fold_scorer(source, graph)
                      or result.test_scorer(source, graph, True, False))
            y = self._shown(source, inputs, True)
            whole = causes.editable(source.data, graph.num_nodes)
            groups = {**source.groups(), '(edges)': None}
            scores = {name: fmean(
                scorer(result.inputs(causes.shuffled(whole, group, seed),
                                     inputs.device), y)
                for seed in range(repeats)) for name, group in groups.items()}
            scores['(known labels)'] = scorer(inputs, None)
            full = scorer(inputs, y)
            return source.ranking({name: full - scores[name] for name
                                   in sorted(scores, key=scores.__getitem__)})

    def explain(self, data: Any, *, node: Hashable, edges: Any = None,
                output: Hashable | None = None, top: int = 10,
                read_labels: bool = True) -> causes.Explanation:
        """Returns the columns and neighbours that moved a prediction most.

        It predicts again for each column, and some dozen times for the
        neighbours. Tables give each as a Series, and PyG's graphs as a dict.

        Args:
            data: As for :meth:`predict`.
            node: The node's id, or in PyG's graphs its row.
            edges: As for :meth:`fit`.
            output: The class or label to explain. By default it is the
                predicted class, or the first label.
            top: How many columns and how many neighbours to return.
            read_labels: If :obj:`False`, no label is read.
        """
        result, targets = self._fitted, self._fitted.targets
        outputs, top = self._outputs(), check_count('top', top)
        if output is not None and output not in outputs:
            raise ValueError(f"'output' must be one of {outputs[:20]} (got "
                             f"{output!r})")
        with self._opened(data, edges) as (source, inputs):
            row = source.position(node, inputs.graph.num_nodes)
            y = self._shown(source, inputs, read_labels)

            def answer(inputs: GraphInputs) -> torch.Tensor:
                return (result.mixture.answer(inputs, y)[row] *
                        targets.deviation + targets.mean)

            def effect(data: Data) -> float:
                other = answer(result.inputs(data, inputs.device))
                return float(values[column] - other[column])

            values = answer(inputs)
            column = int(values.argmax()) if targets.task is MULTICLASS else 0
            if output is not None:
                column = outputs.index(output)
            whole = causes.editable(source.data, inputs.graph.num_nodes)
            columns = sorted(((name, effect(causes.usual(whole, group)))
                              for name, group in source.groups().items()),
                             key=lambda one: -abs(one[1]))
            neighbors = causes.neighbor_effects(whole, row, top, effect)
            return causes.Explanation(
                float(values[column]), source.ranking(dict(columns[:top])),
                source.ranking({source.name(other): value
                                for other, value in neighbors.items()}))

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
        """The number of the nodes' columns, without the labels."""
        result = self._fitted
        if result.layout and result.layout['form'] == 'hetero':
            return sum(result.layout['kinds'].values())
        if result.layout:
            return len(self.feature_names_in_)
        return len(result.features.is_kept) - result.edge_summaries.num_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, after a fit on tables."""
        if 'feature_names' not in (layout := self._fitted.layout or {}):
            raise AttributeError("Only tables give their columns names")
        return np.array(layout['feature_names'], dtype=object)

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
        storage.write(Path(path).expanduser(), self._fitted, options)

    @classmethod
    def load(cls: type[Self], path: str | os.PathLike,
             device: str | torch.device = 'cpu') -> Self:
        """Opens a saved predictor, to run on this device."""
        result, options = storage.read(Path(path).expanduser())
        holds_numbers = result.targets.task is REGRESSION
        if holds_numbers != cls._predicts_numbers:
            kind = NodeRegressor if holds_numbers else NodeClassifier
            raise ValueError(f"'{path}' holds a {kind.__name__}. Open it with"
                             f" '{kind.__name__}.load'")
        model = cls(**options, device=device)
        model._result = result
        return model

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._result

    def _checked_device(self) -> torch.device:
        try:
            return torch.zeros(1, device=self.device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"The device {self.device!r} is not available: "
                             f"{error}") from error

    def _check_labels(self, source: Source, labels: Labels) -> None:
        """A subclass may refuse more."""

    @contextmanager
    def _opened(self, data: Any,
                edges: Any) -> Iterator[tuple[Source, GraphInputs]]:
        result, device = self._fitted, self._checked_device()
        with _plain_torch(device):
            source = sources.read(data, edges, result.layout)
            for message in source.warnings:
                warnings.warn(message, stacklevel=4)
            yield source, result.inputs(source.data, device)

    def _shown(self, source: Source, inputs: GraphInputs,
               read_labels: bool) -> OptTensor:
        if not (read_labels and self.read_labels):
            return None
        return self._fitted.shown(source, inputs.graph.num_nodes)

    def _outputs(self) -> list[Any]:
        """The user's name for each class or label."""
        layout = self._fitted.layout or {}
        return (layout.get('classes') or layout.get('labels')
                or self._fitted.targets.classes.tolist())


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

    A table has a column of classes, or a column of 0 and 1 for each label. So
    does :obj:`data.y`, where classes are integers, and negative values and NaN
    mean no label. The options and the other methods are those of
    :class:`.NodePredictor`.
    """
    _predicts_numbers = False

    @property
    def classes_(self) -> np.ndarray:
        """The class of each column of :meth:`predict_proba`."""
        return np.array(self._outputs())

    def predict_proba(self, data: Any, *, edges: Any = None,
                      read_labels: bool = True) -> Any:
        """Returns each node's probability of each class or label. It takes
        the arguments of :meth:`~.NodePredictor.predict`."""
        with self._opened(data, edges) as (source, inputs):
            return source.probabilities(self._fitted.mixture.answer(
                inputs, self._shown(source, inputs, read_labels)).clamp(0, 1))


@dataclass(eq=False, kw_only=True)
class NodeRegressor(NodePredictor):
    """Predicts one or more numbers for each node, with no tuning.

    They may have any units, with NaN for none. The methods and the other
    options are those of :class:`.NodePredictor`.

    Args:
        keep_outliers: If :obj:`True`, it also fits a few numbers that lie far
            beyond all others. By default it raises, as those often stand for
            "unknown".
    """
    keep_outliers: bool = False

    _predicts_numbers = True

    def predict_interval(self, data: Any, coverage: float = 0.9, *,
                         edges: Any = None,
                         read_labels: bool = True) -> tuple[Any, Any]:
        """Returns a lower and an upper bound for each number.

        Their distance from the prediction is a quantile of the validation
        nodes' errors. So it holds in the mean over nodes like those.

        Args:
            data: As for :meth:`~.NodePredictor.predict`.
            coverage: The share of the true numbers that the bounds enclose.
            edges: As for :meth:`~.NodePredictor.fit`.
            read_labels: If :obj:`False`, no label is read.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"'coverage' must be above 0 and below 1 (got "
                             f"{coverage!r})")
        result = self._fitted
        if not result.scores:
            raise ValueError(NO_INTERVALS)
        mixture, decode = result.mixture, result.targets.decode
        with self._opened(data, edges) as (source, inputs):
            y = self._shown(source, inputs, read_labels)
            near, far = (
                mixture.blend(flag, inputs.graph.is_directed).margin(coverage)
                for flag in (True, False))
            margin = near.where(mixture.is_near(inputs.graph, y), far)
            answer = mixture.answer(inputs, y)
            return (source.predictions(decode(answer - margin)),
                    source.predictions(decode(answer + margin)))

    def _check_labels(self, source: Source, labels: Labels) -> None:
        if not self.keep_outliers:
            is_seen = labels.targets.task.is_known(labels.y)[:, None]
            table = label_table(source.data, len(is_seen)).double()
            refuse_outliers(table.where(is_seen, math.nan), source)
