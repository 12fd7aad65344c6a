"""Table IX: node classification on generated graphs."""
import copy
import itertools
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from common import training
from common.runner import Job, Runner
from common.store import Record
from common.tables import difference, markdown, spread

from . import published, sbm_models
from .sbm_graphs import TASKS, generate
from .sbm_models import CONVS, Network

LR = 0.005
# Stored results name their model, so its key stays when its label changes.
LABELS = {'Adaptive, plain shift': 'Adaptive, `shift_scale=1`'}


@torch.no_grad()
def mean_recall(network: Network, batches: list[Data]) -> float:
    network.eval()
    pairs = [(batch.y, network(batch.x, batch.edge_index).argmax(dim=1))
             for batch in batches]
    labels, predicted = map(torch.cat, zip(*pairs, strict=True))
    return training.percent(
        balanced_accuracy_score(labels.cpu(), predicted.cpu()))


def train(task: str, model: str, graphs: int, epochs: int, batch_size: int,
          run: int, device: str) -> Record:
    warnings.filterwarnings('ignore', message='Sparse (CSR|invariant)')
    dataset = generate(task, graphs)
    train_end, val_end = round(0.7 * graphs), round(0.85 * graphs)
    counts = torch.cat([graph.y for graph in dataset[:train_end]]).bincount()
    weight = 1 / counts.to(device)  # The score weighs every class alike.
    width = sbm_models.fitting_width(model, *TASKS[task])

    torch.manual_seed(run)
    network = Network(model, width, *TASKS[task]).to(device)
    val, test = ([batch.to(device) for batch in DataLoader(part, batch_size)]
                 for part in (dataset[train_end:val_end], dataset[val_end:]))
    loader = DataLoader(dataset[:train_end], batch_size, shuffle=True,
                        generator=torch.Generator().manual_seed(run))
    optimizer = torch.optim.Adam(network.parameters(), lr=LR, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimizer, epochs * len(loader))
    curve, best = [], {}
    for _ in range(epochs):
        network.train()
        for batch in loader:
            batch = batch.to(device)
            training.update(optimizer, network(batch.x, batch.edge_index),
                            batch.y, weight)
            schedule.step()
        curve.append(mean_recall(network, val))
        if curve[-1] == max(curve):
            best = copy.deepcopy(network.state_dict())

    network.load_state_dict(best)
    return {'test': mean_recall(network, test), 'device': device,
            'val_curve': curve, 'parameters': sbm_models.size(network)}


def _results(runner: Runner, runs: int, graphs: int, epochs: int,
             batch_size: int) -> dict[tuple[str, str], list[Record]]:
    """The runs of each task and model."""
    fixed = {'lr': LR, 'layers': sbm_models.LAYERS,
             'parameters': sbm_models.PARAMETERS}
    keys = [{'task': task, 'model': model, 'graphs': graphs, 'epochs': epochs,
             'batch_size': batch_size, 'run': run} for run, task, model in
            itertools.product(range(runs), TASKS, CONVS)]
    results: dict[tuple[str, str], list[Record]] = {}
    for key, result in zip(keys, runner.results([
            Job('sbm', {**key, **fixed},
                partial(train, **key, device=runner.device))
            for key in keys], 'runs'), strict=True):
        results.setdefault((key['task'], key['model']), []).append(result)
    return results


def table(runner: Runner, graphs: int, epochs: int, batch_size: int) -> str:
    results = _results(runner, runner.runs, graphs, epochs, batch_size)

    def scores(task: str, model: str) -> np.ndarray:
        return np.array([result['test'] for result in results[task, model]])

    rows = []
    for model in CONVS:
        rows.append([LABELS.get(model, model),
                     results['PATTERN', model][0]['parameters']])
        for task, paper in zip(TASKS, published.TABLE9.get(model, ('', '')),
                               strict=True):
            gap = difference(scores(task, model), scores(task, 'GCN'))
            rows[-1] += [spread(scores(task, model)),
                         '' if model == 'GCN' else gap, paper]
    pattern, cluster = published.TABLE9['RingGNN']
    rows.append(['RingGNN (quoted)', '', '', '', pattern, '', '', cluster])
    return markdown(['Model', 'Parameters', 'PATTERN', 'Minus GCN', 'Paper',
                     'CLUSTER', 'Minus GCN', 'Paper'], rows)


def doubled(runner: Runner, graphs: int, epochs: int, batch_size: int) -> str:
    """What each model's first run gains in validation with twice the epochs.
    """
    usual, longer = (_results(runner, 1, graphs, count, batch_size)
                     for count in (epochs, 2 * epochs))
    rows = []
    for task in TASKS:
        gains = [max(longer[task, model][0]['val_curve']) -
                 max(usual[task, model][0]['val_curve']) for model in CONVS]
        rows.append([task, *(f'{summary(gains):+.2f}'
                             for summary in (np.mean, min, max))])
    return markdown(['Task', f'Mean gain from {epochs} to {2 * epochs} epochs',
                     'Least', 'Most'], rows)
