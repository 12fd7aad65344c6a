"""All that a fit leaves, and how it answers on a graph."""
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import OptTensor

from ..sources import Layout, Source
from ..train.reading import label_table
from ..train.tasks import MULTICLASS
from . import report
from .aggregates import Aggregates, GraphInputs
from .edge_summaries import EdgeSummaries
from .features import Features
from .graph import Graph, Reading, has_weights
from .labels import Targets
from .mixture import Mixture
from .readable import Readable

# Takes a graph, and the labels that may be read.
Scorer = Callable[[GraphInputs, OptTensor], float]


class Fitted(NamedTuple):
    features: Features
    targets: Targets
    readable: Readable
    mixture: Mixture
    is_weighted: bool  # By weights that differ. Repeats do not count.
    reading: Reading
    val_score: float
    was_interrupted: bool
    scores: dict[str, report.Scores]
    aggregates: Aggregates | None
    edge_summaries: EdgeSummaries
    layout: Layout | None

    def inputs(self, data: Data, device: torch.device) -> GraphInputs:
        graph = Graph.of(data, self.reading)
        if self.is_weighted and not has_weights(data):
            raise ValueError("The model was fitted on weighted edges, but "
                             "'data' has no 'edge_weight'")
        if graph.weights_differ and not self.is_weighted:
            raise ValueError("The model was fitted on edges of one weight, "
                             "but these differ. Drop the weights, and list an "
                             "edge once for each time that it counts")
        x = self.features(self.edge_summaries.beside_x(data, graph.num_nodes),
                          graph)
        return GraphInputs(x, graph, device, self.aggregates)

    def shown(self, source: Source, num_nodes: int) -> OptTensor:
        """The labels that the members may read."""
        if source.names and source.data.y is None and any(
                one.reads_labels and one.copies
                for one in self.mixture.members):
            raise ValueError(
                f"The model reads the known labels, but the nodes lack the "
                f"columns {list(source.names)}. Add them, with blanks where a "
                f"label is unknown, or pass 'read_labels=False'")
        return self.readable.labels(source.data, num_nodes, self.targets)

    def test_scorer(self, source: Source, graph: Graph, read_labels: bool,
                    new_labels: bool) -> Scorer:
        """It scores the labels that the fit did not see. In a table, it also
        takes them out of the ``train_mask``, so that none of them is read."""
        if source.ids is not None:
            self.readable.mask_new_ids(source, new_labels)
        mask = self.readable.test_mask(source.data, graph, self.targets,
                                       read_labels,
                                       new_labels or source.ids is not None)
        return self._scorer(source.data, [(self.mixture, mask)])

    def fold_scorer(self, source: Source, graph: Graph) -> Scorer | None:
        """It scores the fit's validation nodes, each by the copies that did
        not train on it. ``None`` if the graph has none of them."""
        folds = self.readable.folds_in(source, graph, self.targets)
        if not (folds >= 0).any():
            return None
        return self._scorer(source.data, [
            (mixture, folds == fold) for fold, mixture
            in enumerate(self._by_fold()) if (folds == fold).any()])

    def _by_fold(self) -> Iterator[Mixture]:
        assert self.readable.folds is not None
        count = int(self.readable.folds.max()) + 1
        for fold in range(count):
            yield replace(self.mixture, members=[
                replace(one, factors=one.factors[fold::count],
                        copies=one.copies[fold::count])
                for one in self.mixture.members])

    def _scorer(self, data: Data,
                turns: list[tuple[Mixture, Tensor]]) -> Scorer:
        task, table = self.targets.task, label_table(data, len(turns[0][1]))
        y = torch.cat([self.targets.encode(table, mask)[mask]
                       for _, mask in turns])

        def score(inputs: GraphInputs, shown: OptTensor) -> float:
            answer, truth = torch.cat([mixture.answer(inputs, shown)[mask]
                                       for mixture, mask in turns]), y
            if task is MULTICLASS and (y < 0).any():
                # A class that the fit never saw is a mistake.
                truth = y.masked_fill(y < 0, answer.size(1))
                answer = torch.nn.functional.pad(answer, (0, 1))
            return report.score(task, self.mixture.metric, answer, truth)

        return score
