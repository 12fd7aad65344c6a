"""Compares training on sampled neighbours with training on the whole graph.

It needs pyg-lib or torch-sparse. Each result is stored as it comes, so a
stopped command resumes.
"""
import argparse
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from tqdm import tqdm

from common import cli, datasets, intervals, models, outputs, pages, training
from common.cli import UsageError, number, one_of
from common.settings import Settings
from common.store import Record, open_store
from torch_geometric_tgcn import train, transforms

BATCH_SIZE = 256
# The neighbours for each node, and whether the batch is rescaled.
SAMPLERS = ((10, True), (3, True), (3, False))


def on_whole_graph(settings: Settings, root: Path, run: int) -> Record:
    _, history = training.train_once(settings, root, 0, run)
    return {'test': 100 * history.test_score}


def on_samples(settings: Settings, root: Path, run: int, fan_out: int,
               rescales: bool) -> Record:
    """Makes as many updates as the whole graph gets."""
    if not (WITH_PYG_LIB or WITH_TORCH_SPARSE):
        raise UsageError('sampling needs pyg-lib or torch-sparse')
    graph = datasets.load(settings.dataset, root, settings.split)
    data = transforms.GCNMatrix()(
        datasets.with_split(graph, settings.split, run, run))
    torch.manual_seed(run)
    model = models.build(settings, data)
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr,
                                 weight_decay=settings.weight_decay)
    loader = NeighborLoader(
        data, [fan_out] * model.num_hops, data.train_mask,
        batch_size=BATCH_SIZE, shuffle=True, replace=not WITH_PYG_LIB,
        transform=transforms.RescaleSampled() if rescales else None)

    best, best_logits = -1.0, None
    for _ in range(max(settings.epochs // len(loader), 1)):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            logits = model(batch.x, batch.edge_index, batch.edge_weight,
                           n_id=batch.n_id)[:batch.batch_size]
            torch.nn.functional.cross_entropy(
                logits, batch.y[:batch.batch_size]).backward()
            optimizer.step()
        logits = model.eval().inference(data)
        score = train.accuracy(logits[data.val_mask], data.y[data.val_mask])
        if score > best:
            best, best_logits = score, logits
    return {'test': 100 * train.accuracy(best_logits[data.test_mask],
                                         data.y[data.test_mask])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [name for name in datasets.DATASETS
             if name not in datasets.SCORED_BY_AUC]
    parser.add_argument('--dataset', type=one_of(names), default='PubMed',
                        help='default: PubMed')
    parser.add_argument('--runs', type=number(int, 1),
                        help='runs of each row (default: 5)')
    cli.add_root(parser)
    args = outputs.parse(parser)
    store = open_store(args.out, 'scale', 'sampling.jsonl')
    whole = Settings(args.dataset, 'type2', epochs=2 if args.quick else 200)
    sampled = replace(whole, options={'normalize': False})

    def scores(settings: Settings, *sampler: object) -> np.ndarray:
        work = on_samples if sampler else on_whole_graph
        return np.array([
            store.get({**asdict(settings), 'run': run, 'sampler': sampler},
                      partial(work, settings, args.root, run,
                              *sampler))['test']
            for run in tqdm(range(args.runs or (1 if args.quick else 5)),
                            unit='run', leave=False)])

    found = {f"{fan_out} neighbours{'' if rescales else ', not rescaled'}":
             scores(sampled, fan_out, rescales)
             for fan_out, rescales in SAMPLERS}
    baseline = scores(whole)
    rows = [['the whole graph', intervals.spread(baseline), ''],
            *([label, intervals.spread(values),
               intervals.difference(values, baseline)]
              for label, values in found.items())]
    outputs.show({'sampling': pages.markdown(
        ['Trained on', 'Test accuracy (%)', 'Difference (95% interval)'],
        rows)}, args.publish, pages.DOCS / 'scaling.md')


if __name__ == '__main__':
    cli.run(main)
