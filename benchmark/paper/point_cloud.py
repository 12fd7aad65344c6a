"""Table VIII and Figure 4: part segmentation on ShapeNet."""
import hashlib
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from common import datasets, plots, training
from common.runner import Job, Runner
from common.tables import difference, markdown

from . import published, segmenters
from .segmenters import SEGMENTERS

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


def job(method: str, cloud: Data, seed: int, epochs: int) -> Job:
    def compute() -> dict[str, float]:
        task = segmenters.make_task(cloud, seed)
        hits = (segment(method, task, seed, epochs) == task.y)[task.test_mask]
        return {'test': training.percent(hits.double().mean().item())}

    content = cloud.pos.numpy().tobytes() + cloud.y.numpy().tobytes()
    return Job('point_cloud', {
        'method': method, 'cloud': hashlib.sha256(content).hexdigest()[:16],
        'seed': seed, 'epochs': epochs, 'neighbours': segmenters.NEIGHBOURS,
        'hidden': segmenters.HIDDEN, 'dropout': segmenters.DROPOUT}, compute)


def table(runner: Runner, clouds: dict[str, list[Data]]) -> str:
    def scores(method: str) -> list[list[float]]:
        return [[result['test'] for result in runner.results(
            [job(method, cloud, seed, runner.epochs)
             for seed, cloud in enumerate(group)], f'{name} {method}')]
            for name, group in clouds.items()]

    def paper(method: str) -> str:
        if method not in published.TABLE8_METHODS:
            return ''
        column = published.TABLE8_METHODS.index(method)
        return f'{np.mean([published.TABLE8[c][column] for c in clouds]):.1f}'

    rows = []
    for method in SEGMENTERS:
        means = [np.mean(values) for values in scores(method)]
        gap = difference(*map(np.concatenate, map(scores, (method, 'GCN'))))
        rows.append([method, *(f'{m:.1f}' for m in [*means, np.mean(means)]),
                     '' if method == 'GCN' else gap, paper(method)])
    rows.append(['HGSP (quoted)', *[''] * (len(clouds) + 2), paper('HGSP')])
    names = [f'{name} ({len(group)})' for name, group in clouds.items()]
    return markdown(['Method', *names, 'Mean', 'Minus GCN, by cloud', 'Paper'],
                    rows)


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
