"""Reproduces Table VIII and Figure 4: part segmentation on ShapeNet.

Each result is stored as it comes, so a stopped command resumes.
"""
import argparse
import hashlib
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from tqdm import tqdm

from common import cli, datasets, outputs, plots
from common.cli import number
from common.intervals import difference
from common.pages import markdown
from common.store import Store, open_store
from paper import published, segmenters
from paper.segmenters import SEGMENTERS

Scores = dict[str, dict[str, list[float]]]  # By method, and then by category.
PICTURED = ('Type-2, random_walk', 'GCN', 'Spectral clustering', 'PointNet')


def load_clouds(root: Path, limit: int) -> dict[str, list[Data]]:
    # PyG fails on a category with no cloud, so all are loaded together.
    dataset = datasets.open_dataset('ShapeNet', root, include_normals=False)
    indices = defaultdict(list)
    for index, cloud in enumerate(dataset):
        indices[dataset.categories[int(cloud.category)]].append(index)
    return {name: [dataset[i] for i in
                   random.Random(0).sample(found, len(found))[:limit]]
            for name, found in sorted(indices.items())}


def segment(method: str, task: Data, seed: int, epochs: int) -> Tensor:
    torch.manual_seed(seed)
    return SEGMENTERS[method](task, epochs)


def score(method: str, cloud: Data, seed: int, epochs: int,
          store: Store) -> float:
    def compute() -> dict[str, float]:
        task = segmenters.make_task(cloud, seed)
        hits = (segment(method, task, seed, epochs) == task.y)[task.test_mask]
        return {'test': round(100 * hits.double().mean().item(), 3)}

    content = cloud.pos.numpy().tobytes() + cloud.y.numpy().tobytes()
    return store.get({
        'method': method, 'cloud': hashlib.sha256(content).hexdigest()[:16],
        'seed': seed, 'epochs': epochs, 'neighbours': segmenters.NEIGHBOURS,
        'hidden': segmenters.HIDDEN, 'dropout': segmenters.DROPOUT,
    }, compute)['test']


def table(scores: Scores) -> str:
    counts = {name: len(values) for name, values in scores['GCN'].items()}

    def paper(method: str) -> str:
        if method not in published.TABLE8_METHODS:
            return ''
        column = published.TABLE8_METHODS.index(method)
        return f'{np.mean([published.TABLE8[c][column] for c in counts]):.1f}'

    rows = []
    for method, by_category in scores.items():
        means = [np.mean(values) for values in by_category.values()]
        gap = difference(*(np.concatenate(list(scores[name].values()))
                           for name in (method, 'GCN')))
        rows.append([method, *(f'{m:.1f}' for m in [*means, np.mean(means)]),
                     '' if method == 'GCN' else gap, paper(method)])
    rows.append(['HGSP (quoted)', *[''] * (len(counts) + 2), paper('HGSP')])
    return markdown(['Method', *(f'{c} ({n})' for c, n in counts.items()),
                     'Mean', 'Minus GCN, by cloud', 'Paper'], rows)


def draw(clouds: list[Data], epochs: int, file: Path) -> None:
    figure, panels = plots.panels(1 + len(PICTURED), len(clouds), 2.4, 2.2,
                                  subplot_kw={'projection': '3d'})
    remaining = iter(panels)
    for cloud in clouds:
        task = segmenters.make_task(cloud, 0)
        labels = {'Ground truth': task.y, **{
            method: segment(method, task, 0, epochs) for method in PICTURED}}
        for title, y in labels.items():
            axes = next(remaining)
            axes.scatter(*task.x[:, [0, 2, 1]].T, c=y, s=2, cmap='tab10',
                         vmin=0, vmax=10)
            axes.set(title=title, aspect='equal')
            axes.set_axis_off()
    plots.save(figure, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--clouds', type=number(int, 1), default=20,
                        help='at most this many a category (default: 20)')
    parser.add_argument('--figure', type=cli.output_file, metavar='FILE',
                        help='also draw Figure 4 into this PNG file')
    cli.add_root(parser)
    args = outputs.parse(parser)

    clouds = load_clouds(args.root, 1 if args.quick else args.clouds)
    if args.quick:
        clouds = dict(list(clouds.items())[:1])
    epochs = 2 if args.quick else 200
    store = open_store(args.out, 'paper', 'point_cloud.jsonl')
    scores: Scores = {method: defaultdict(list) for method in SEGMENTERS}
    jobs = [(name, seed, cloud) for name, group in clouds.items()
            for seed, cloud in enumerate(group)]
    for name, seed, cloud in tqdm(jobs, unit='cloud', leave=False):
        for method in SEGMENTERS:
            scores[method][name].append(score(method, cloud, seed, epochs,
                                              store))
    outputs.show({'table8': table(scores)}, args.publish)
    if args.figure:
        draw([group[0] for group in clouds.values()][:3], epochs, args.figure)


if __name__ == '__main__':
    cli.run(main)
