"""One fit, from a checked graph to the model."""
import torch
from tqdm.auto import tqdm

from .. import threads
from ..signals import has_sparse_layout
from ..sources import Layout, Source
from . import report
from .aggregates import Aggregates, GraphInputs
from .budget import Plan
from .edge_summaries import EdgeSummaries
from .features import TABLE_WIDTH, Features
from .fitted import Fitted
from .graph import Graph, Reading, refuse_unread
from .labels import Labels
from .readable import Readable
from .recipes import Size, taylornet
from .trainer import Trainer

BAR = '{l_bar}{bar}| [{elapsed}<{remaining}]'
# Threads gain little on a graph where `TaylorNet` has less work in an epoch.
THREADED_WORK = 8e5  # CiteSeer has 7e5.


def fit(source: Source, layout: Layout | None, labels: Labels,
        split: int | None, *, seed: int, budget: float, metric: str | None,
        directed: bool | None, read_labels: bool, device: torch.device,
        progress_bar: bool) -> Fitted:
    reading: Reading = 'as given' if directed in (None, True) else 'undirected'
    graph = Graph.of(source.data, reading)
    if layout is None:
        refuse_unread(source.data, graph)
    summaries = EdgeSummaries.of(source.data, bool(directed))
    given = summaries.beside_x(source.data, graph.num_nodes)
    features = Features.measure(given, graph)
    x = features(given, graph)
    size = Size(
        graph.num_nodes, graph.both_ways.nnz, labels.targets.num_outputs,
        len(labels.folds[0][0]), labels.targets.task_name, x.size(1),
        4 * len(x.values()) if has_sparse_layout(x) else x.numel(),
        len(features.fill) > 0,
        len(features.fill) - len(features.ranked) > TABLE_WIDTH,
        graph.is_directed, graph.is_weighted, features.dropout())
    plan = Plan.of(size, budget, read_labels, len(labels.folds))
    chosen = report.choose_metric(labels, labels.folds[:plan.num_folds],
                                  metric)
    readable = Readable.of(source, graph, labels, plan.num_folds, split)

    def train(progress: tqdm) -> Fitted:
        aggregates = Aggregates.measure(x, features, graph, labels,
                                        plan.num_hops)
        trainer = Trainer(plan, GraphInputs(x, graph, device, aggregates),
                          labels, seed, bool(directed), progress)
        was_interrupted = False
        try:
            trainer.run()
            mixture, scores = trainer.mixture(chosen)
        except KeyboardInterrupt:
            if not trainer.trials:
                raise
            was_interrupted = True
            mixture, scores = trainer.mixture(chosen)
        return Fitted(features, labels.targets, readable, mixture,
                      graph.weights_differ, reading, scores[chosen].model,
                      was_interrupted, scores, aggregates, summaries, layout)

    with tqdm(total=1, bar_format=BAR, leave=False,
              disable=not progress_bar) as progress:
        if taylornet(size).work < THREADED_WORK:
            return threads.run_alone(train, progress)
        return train(progress)
