"""The measurements. Each reads its graph from a folder, in a new process."""
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from common.store import Record
from common.timing import seconds_of
from common.training import update
from torch_geometric_tgcn import FullTaylorConv, TaylorGCN, train, transforms

from . import graphs
from .sampling import loader_for

WIDTH, K = 64, 3
BATCH_SIZE, FAN_OUT, SAMPLED_BATCHES = 1024, 10, 20
STEPS, EPOCHS = 3, 3
GRAPH, POWERS = 'graph.pt', 'powers.safetensors'


def write_graph(source: int | str, root: Path, folder: Path) -> Record:
    data = (graphs.generate(source)
            if isinstance(source, int) else graphs.load_ogb(source, root))
    torch.save(data.to_dict(), folder / GRAPH)
    return {'nodes': data.num_nodes, 'edges': data.num_edges,
            'largest_degree': int(data.edge_index[1].bincount().max())}


def full_graph(folder: Path, model_class: type = TaylorGCN) -> Record:
    data = _read_graph(folder)
    model = _two_layers(model_class, data)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def step() -> None:
        logits = model(data.x, data.edge_index)[data.train_nodes]
        update(optimizer, logits, data.y[data.train_nodes])

    return {'first_seconds': seconds_of(step),
            'seconds': _median(step, STEPS)}


def precompute(folder: Path) -> Record:
    data = _read_graph(folder)
    start = time.perf_counter()
    transforms.Powers.compute(data, K).save(folder / POWERS)
    return {'seconds': time.perf_counter() - start,
            'file_gb': (folder / POWERS).stat().st_size / 1e9}


def from_powers(folder: Path) -> Record:
    data = _read_graph(folder, mmap=True)  # Only its labels are read.
    powers = transforms.Powers.load(folder / POWERS)
    conv = FullTaylorConv(powers.num_features, WIDTH, K)
    head = torch.nn.Linear(WIDTH, int(data.y.max()) + 1)
    optimizer = torch.optim.Adam([*conv.parameters(), *head.parameters()],
                                 lr=0.01)

    def predict(rows: Tensor) -> Tensor:
        return head(conv.forward_precomputed(powers, rows).relu())

    def epoch() -> None:
        order = data.train_nodes[torch.randperm(len(data.train_nodes))]
        for rows in order.split(BATCH_SIZE):
            update(optimizer, predict(rows), data.y[rows])

    seconds = _median(epoch, EPOCHS)
    with torch.no_grad():
        logits = torch.cat(list(map(predict,
                                    data.val_nodes.split(BATCH_SIZE))))
    return {'seconds': seconds,
            'val': 100 * train.accuracy(logits, data.y[data.val_nodes])}


def sampling(folder: Path) -> Record:
    data = _read_graph(folder)
    nodes = data.pop('train_nodes')
    del data.val_nodes
    model = _two_layers(TaylorGCN, data, normalize=False)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    start = time.perf_counter()
    data = transforms.GCNMatrix()(data)
    loader = loader_for(data, [FAN_OUT] * model.num_hops, nodes, BATCH_SIZE)
    setup_seconds = time.perf_counter() - start
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def step() -> None:
        batch = next(batches)
        logits = model(batch.x, batch.edge_index, batch.edge_weight)
        seeds = slice(batch.batch_size)
        update(optimizer, logits[seeds], batch.y[seeds])

    return {'first_seconds': setup_seconds, 'batches': len(loader),
            'seconds': _median(step, SAMPLED_BATCHES)}


CASES = {'full_graph': full_graph,
         'gcnconv': partial(full_graph, model_class=GCN),
         'precompute': precompute, 'from_powers': from_powers,
         'sampling': sampling}


def _read_graph(folder: Path, mmap: bool = False) -> Data:
    torch.manual_seed(0)
    return Data.from_dict(torch.load(folder / GRAPH, mmap=mmap))


def _two_layers(model_class: type, data: Data,
                **options: bool) -> torch.nn.Module:
    """Two layers of 64, and then a linear classifier."""
    return model_class(data.num_features, WIDTH, 2, int(data.y.max()) + 1,
                       jk='last', **options)


def _median(work: Callable[[], None], count: int) -> float:
    return statistics.median(seconds_of(work) for _ in range(count))
