"""Training on sampled neighbours, against training on the whole graph."""
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from common import datasets, models, training
from common.cli import UsageError
from common.runner import Job, Runner
from common.settings import Settings
from common.store import Record
from common.tables import difference, markdown, spread
from torch_geometric_tgcn import train, transforms

HAS_SAMPLER = WITH_PYG_LIB or WITH_TORCH_SPARSE
BATCH_SIZE = 256
# The neighbours for each node, and whether the batch is rescaled.
SAMPLERS = ((10, True), (3, True), (3, False))


def loader_for(data: Data, fan_outs: list[int], nodes: torch.Tensor,
               batch_size: int, rescales: bool = True) -> NeighborLoader:
    return NeighborLoader(
        data, fan_outs, nodes, batch_size=batch_size, shuffle=True,
        replace=not WITH_PYG_LIB,
        transform=transforms.RescaleSampled() if rescales else None)


def on_whole_graph(settings: Settings, root: Path, run: int) -> Record:
    _, history = training.train_once(settings, root, 0, run)
    return {'test': 100 * history.test_score}


def on_samples(settings: Settings, root: Path, run: int, fan_out: int,
               rescales: bool) -> Record:
    """Makes as many updates as the whole graph gets."""
    if not HAS_SAMPLER:
        raise UsageError('sampling needs pyg-lib or torch-sparse')
    graph = datasets.load(settings.dataset, root, settings.split)
    data = transforms.GCNMatrix()(
        datasets.with_split(graph, settings.split, run, run))
    torch.manual_seed(run)
    model = models.build(settings, data)
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr,
                                 weight_decay=settings.weight_decay)
    loader = loader_for(data, [fan_out] * model.num_hops, data.train_mask,
                        BATCH_SIZE, rescales)

    best, best_logits = -1.0, None
    for _ in range(max(settings.epochs // len(loader), 1)):
        model.train()
        for batch in loader:
            logits = model(batch.x, batch.edge_index, batch.edge_weight,
                           n_id=batch.n_id)[:batch.batch_size]
            training.update(optimizer, logits, batch.y[:batch.batch_size])
        logits = model.eval().inference(data)
        score = train.accuracy(logits[data.val_mask], data.y[data.val_mask])
        if score > best:
            best, best_logits = score, logits
    return {'test': 100 * train.accuracy(best_logits[data.test_mask],
                                         data.y[data.test_mask])}


def table(runner: Runner, dataset: str) -> str:
    def scores(settings: Settings, *sampler: object) -> np.ndarray:
        work = on_samples if sampler else on_whole_graph
        return np.array([result['test'] for result in runner.results([
            Job('sampling', {**asdict(settings), 'run': i, 'sampler': sampler},
                partial(work, settings, runner.root, i, *sampler))
            for i in range(runner.runs)])])

    whole = runner.shortened(Settings(dataset, 'type2'))
    found = {f"{fan_out} neighbours{'' if rescales else ', not rescaled'}":
             scores(replace(whole, options={'normalize': False}), fan_out,
                    rescales) for fan_out, rescales in SAMPLERS}
    baseline = scores(whole)
    return markdown(
        ['Trained on', 'Test accuracy (%)', 'Difference (95% interval)'],
        [['the whole graph', spread(baseline), ''],
         *([label, spread(values), difference(values, baseline)]
           for label, values in found.items())])
