"""The predictor on a user's tables: its score, and the time to read them."""
import time
import tracemalloc
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

from common import csv_graphs, predictor
from common.runner import Job, Runner
from common.settings import Settings
from common.store import Record
from common.tables import markdown
from common.training import percent
from torch_geometric_tgcn import NodeClassifier, NodeRegressor, sources

from .predictor_table import LARGE, QUICK_BUDGET, ROWS, fits
from .runs import among, scores_of

SIZES, QUICK_SIZES = (100_000, 1_000_000), (1000, )


def scores(runner: Runner, names: Sequence[str]) -> str:
    """Each fit has the known labels and the test nodes of the main table."""
    rows = among([row for row in ROWS if row.dataset in csv_graphs.COLUMNS],
                 names)
    budget, cells = QUICK_BUDGET if runner.epochs else 1, {}
    for row in rows:
        cells[row, 'encoded'] = fits(runner, row,
                                     1 if row.dataset in LARGE else 3)
        has_text = bool(csv_graphs.COLUMNS[row.dataset].texts)
        for form in ['tables'] + ['graph'] * has_text:
            keys = [{'name': row.dataset, 'form': form, 'budget': budget,
                     'run': run} for run in range(len(cells[row, 'encoded']))]
            cells[row, form] = [Job('accuracy/auto_tables', key, partial(
                _fit, runner.root, **key)) for key in keys]
    found = scores_of(runner, cells, 'test')
    return markdown(
        ['Tables', 'Score', 'As they are', 'Encoded first', 'Graph alone'],
        ([row.dataset, row.metric, *(
            f'{found[row, form].mean():.1f}' if (row, form) in found else ''
            for form in ('tables', 'encoded', 'graph'))] for row in rows))


def _fit(root: Path, name: str, form: str, budget: float, run: int) -> Record:
    columns, (nodes, edges) = csv_graphs.COLUMNS[name], csv_graphs.tables(
        name, root)
    is_test = predictor.split_graph(Settings(name, 'auto', '60/20/20'), root,
                                    0, run).test_mask.numpy()
    truth = nodes[columns.label][is_test]
    nodes = nodes if form == 'tables' else nodes[[columns.label]]
    nodes = nodes.assign(**{columns.label: nodes[columns.label].mask(is_test)})
    model = (NodeRegressor if columns.metric == 'r2' else NodeClassifier)(
        seed=run, budget=budget, directed=False, progress_bar=False)
    predictor.finished(model.fit(nodes, label=columns.label, edges=edges))
    if columns.metric == 'roc_auc':
        metric, out = roc_auc_score, model.predict_proba(nodes, edges=edges)[1]
    else:
        metric = r2_score if columns.metric == 'r2' else accuracy_score
        out = model.predict(nodes, edges=edges)
    return {'test': percent(metric(truth, out[is_test]))}


def reading(runner: Runner, names: Sequence[str]) -> str:
    """What a fit spends on generated tables before it has their graph."""
    lines = []
    for size in QUICK_SIZES if runner.epochs else SIZES:
        result = runner.result(Job('accuracy/auto_reading', {'size': size},
                                   partial(_read, size)))
        lines.append([
            f'{size:,}', f'{10 * size:,}', f"{result['seconds']:.1f}",
            f"{result['tables_gb']:.2f}", f"{result['peak_gb']:.2f}"])
    return markdown(['Rows', 'Edges', 'Reading (s)', 'The tables (GB)',
                     'Further memory (GB)'], lines)


def _read(size: int) -> Record:
    random = np.random.default_rng(0)
    ids = pd.Index([f'customer-{i:09}' for i in random.permutation(size)])
    words = np.array([f'word{i} ' for i in range(5000)], object)
    nodes = pd.DataFrame(random.normal(size=(size, 8)), ids).assign(
        town=pd.Categorical(random.integers(3000, size=size)),
        since=pd.to_datetime(random.integers(10**9, size=size), unit='s'),
        name=random.choice(words, (size, 3)).sum(axis=1),
        plan=random.choice(['basic', 'gold', None], size))
    edges = pd.DataFrame({end: ids[random.integers(size, size=10 * size)]
                          for end in ('source', 'target')})

    def read() -> float:
        start = time.perf_counter()
        sources.read(nodes, edges, sources.describe(
            nodes, edges, False, label='plan', source='source',
            target='target', weight=None))
        return time.perf_counter() - start

    seconds = read()
    tracemalloc.start()  # It slows Python down, so it gets a run of its own.
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {'seconds': seconds, 'peak_gb': peak / 1e9, 'tables_gb': sum(
        int(table.memory_usage(deep=True).sum())
        for table in (nodes, edges)) / 1e9}
