"""The time and memory of a default fit, each in a process of its own."""
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask

from common import predictor
from common.cli import UsageError
from common.runner import Job, Runner
from common.settings import Settings
from common.store import Record
from common.tables import markdown
from scale import graphs
from torch_geometric_tgcn import NodeClassifier

from .predictor_table import QUICK_BUDGET

GENERATED, EDGES, QUICK_EDGES = 'generated, large', 120_000_000, 100_000
SPLITS = {'Cora': 'public', 'PubMed': 'geom-gcn', 'Tolokers': 'own',
          'Computers': '60/20/20'}


def table(runner: Runner, names: Sequence[str]) -> str:
    """The generated graph is always there, as it needs no data."""
    rows, threads = [], torch.get_num_threads()
    for name in [*(name for name in SPLITS if name in names), GENERATED]:
        key = {'graph': name, 'quick': bool(runner.epochs), 'threads': threads}
        result = runner.result(Job('accuracy/auto_times', key,
                                   partial(_measure, runner.root, **key)))
        rows.append([name, f"{result['nodes']:,}", f"{result['edges']:,}",
                     f"{result['seconds']:.0f}", f"{result['peak_gb']:.1f}"])
    return markdown(['Graph', 'Nodes', 'Edges',
                     f'Fit on {threads} threads (s)', 'Peak memory (GB)'],
                    rows)


def _measure(root: Path, graph: str, quick: bool, threads: int) -> Record:
    if sys.platform != 'linux':
        raise UsageError("this table reads Linux's figures of memory")
    from scale.process import measure
    result = measure(_fit, root, graph, quick, threads)
    if 'stopped' in result:
        raise UsageError(f'the fit on {graph} ran out of memory')
    return result


def _fit(root: Path, graph: str, quick: bool, threads: int) -> Record:
    torch.set_num_threads(threads)
    if graph == GENERATED:
        data = _generated(QUICK_EDGES if quick else EDGES)
    else:
        data = predictor.split_graph(Settings(graph, 'auto', SPLITS[graph]),
                                     root, 0, 0)
    model = NodeClassifier(budget=QUICK_BUDGET if quick else 1,
                           metric=data.get('metric'), progress_bar=False)
    start = time.perf_counter()
    predictor.finished(model.fit(data))
    return {'seconds': time.perf_counter() - start, 'nodes': data.num_nodes,
            'edges': data.num_edges, 'val': model.val_score_,
            'weights': model.weights_}


def _generated(num_edges: int) -> Data:
    data = graphs.generate(num_edges)
    for part in ('train', 'val'):
        data[f'{part}_mask'] = index_to_mask(data.pop(f'{part}_nodes'),
                                             data.num_nodes)
    return data
