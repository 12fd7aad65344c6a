"""Reproduces Table IX: node classification on generated graphs.

Each result is stored as it comes, so a stopped command resumes.
"""
import argparse
import copy
import itertools
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from tqdm import tqdm

from common import cli, outputs
from common.cli import number
from common.intervals import difference, spread
from common.pages import markdown
from common.store import Record, open_store
from paper import published, sbm_models
from paper.sbm_graphs import TASKS, generate
from paper.sbm_models import CONVS, Network

BATCH_SIZE = 4
LR = 0.005


@torch.no_grad()
def mean_recall(network: Network, graphs: list[Data]) -> float:
    network.eval()
    pairs = [(batch.y, network(batch.x, batch.edge_index).argmax(dim=1))
             for batch in DataLoader(graphs, BATCH_SIZE)]
    labels, predicted = map(torch.cat, zip(*pairs, strict=True))
    return round(100 * balanced_accuracy_score(labels, predicted), 3)


def train(task: str, model: str, graphs: int, epochs: int, run: int) -> Record:
    dataset = generate(task, graphs)
    train_end, val_end = round(0.7 * graphs), round(0.85 * graphs)
    counts = torch.cat([graph.y for graph in dataset[:train_end]]).bincount()
    weight = 1 / counts  # The score weighs every class alike.
    width = sbm_models.fitting_width(model, *TASKS[task])

    torch.manual_seed(run)
    network = Network(model, width, *TASKS[task])
    loader = DataLoader(dataset[:train_end], BATCH_SIZE, shuffle=True,
                        generator=torch.Generator().manual_seed(run))
    optimizer = torch.optim.Adam(network.parameters(), lr=LR, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimizer, epochs * len(loader))
    curve, best = [], {}
    for _ in range(epochs):
        network.train()
        for batch in loader:
            optimizer.zero_grad()
            cross_entropy(network(batch.x, batch.edge_index), batch.y,
                          weight).backward()
            optimizer.step()
            schedule.step()
        curve.append(mean_recall(network, dataset[train_end:val_end]))
        if curve[-1] == max(curve):
            best = copy.deepcopy(network.state_dict())

    network.load_state_dict(best)
    return {'test': mean_recall(network, dataset[val_end:]),
            'val_curve': curve, 'parameters': sbm_models.size(network)}


def table(results: dict[tuple[str, str], list[Record]]) -> str:
    def scores(task: str, model: str) -> np.ndarray:
        return np.array([result['test'] for result in results[task, model]])

    rows = []
    for model in CONVS:
        rows.append([model, results['PATTERN', model][0]['parameters']])
        for task, paper in zip(TASKS, published.TABLE9.get(model, ('', '')),
                               strict=True):
            gap = difference(scores(task, model), scores(task, 'GCN'))
            rows[-1] += [spread(scores(task, model)),
                         '' if model == 'GCN' else gap, paper]
    pattern, cluster = published.TABLE9['RingGNN']
    rows.append(['RingGNN (quoted)', '', '', '', pattern, '', '', cluster])
    return markdown(['Model', 'Parameters', 'PATTERN', 'Minus GCN', 'Paper',
                     'CLUSTER', 'Minus GCN', 'Paper'], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--graphs', type=number(int, 10), default=1000,
                        help='graphs for each task (default: 1000)')
    parser.add_argument('--epochs', type=number(int, 1), default=5)
    parser.add_argument('--runs', type=number(int, 1), default=3)
    args = outputs.parse(parser)
    if args.quick:
        args.graphs, args.epochs, args.runs = 10, 1, 1

    warnings.filterwarnings('ignore', message='Sparse (CSR|invariant)')
    store, results = open_store(args.out, 'paper', 'sbm.jsonl'), {}
    fixed = {'batch_size': BATCH_SIZE, 'lr': LR, 'layers': sbm_models.LAYERS,
             'parameters': sbm_models.PARAMETERS}
    jobs = list(itertools.product(range(args.runs), TASKS, CONVS))
    for run, task, model in tqdm(jobs, unit='run', leave=False):
        settings = {'task': task, 'model': model, 'graphs': args.graphs,
                    'epochs': args.epochs, 'run': run}
        results.setdefault((task, model), []).append(
            store.get({**settings, **fixed}, partial(train, **settings)))
    outputs.show({'table9': table(results)}, args.publish)


if __name__ == '__main__':
    cli.run(main)
