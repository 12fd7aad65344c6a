"""Loads the node classification data sets, and generates a graph."""
import contextlib
import copy
import io
import os
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph
from torch import Tensor
from torch_geometric import datasets
from torch_geometric.data import Data, Dataset
from torch_geometric.utils import (
    coalesce,
    from_scipy_sparse_matrix,
    to_undirected,
)

from torch_geometric_tgcn.predict.features import Features
from torch_geometric_tgcn.predict.graph import Graph

from . import csv_graphs, npz, splits, tasks
from .cli import UsageError, first_line, naming, path
from .settings import Settings

PLANETOID = ('Cora', 'CiteSeer', 'PubMed')
SCORED_BY_AUC = ('Minesweeper', 'Tolokers')
CLASSES = {
    **dict.fromkeys(PLANETOID, 'Planetoid'),
    'Cora_ML': 'CitationFull',
    **dict.fromkeys(['Texas', 'Cornell', 'Wisconsin'], 'WebKB'),
    'Actor': 'Actor',
    'Computers': 'Amazon',
    **dict.fromkeys(SCORED_BY_AUC, 'HeterophilousGraphDataset'),
    'USA': 'Airports',
    'Amherst41': 'LINKXDataset',
    'Digits': None,
}
DATASETS = tuple(CLASSES)
# PyG has no class for these. Each is the file `<root>/Own/<name>.npz`.
OWN = ('squirrel_filtered', 'us_county', 'pcg', 'books_outliers', 'lastfm')
# Each is `<root>/Tables/<name>_nodes.csv` and `<name>_edges.csv`.
TABLES = tuple(csv_graphs.COLUMNS)
NAMES = (*DATASETS, *OWN, *TABLES)
# These list each undirected edge once, in an order that can tell the class.
LISTED_ONCE = ('USA', 'squirrel_filtered', *TABLES)
METRICS = {**dict.fromkeys([*SCORED_BY_AUC, 'books_outliers'], 'roc_auc'),
           **{name: columns.metric
              for name, columns in csv_graphs.COLUMNS.items()}}
CITATION = (*PLANETOID, 'Cora_ML')
SPLITS = (*splits.DRAWN, *splits.STORED)
STORED_SPLITS = {
    'Planetoid': ('public', 'geom-gcn'),
    'WebKB': ('geom-gcn', ),
    'Actor': ('geom-gcn', ),
    'HeterophilousGraphDataset': ('own', 'geom-gcn'),  # Two names for one.
}
# Below this share of non-zero features, the sparse kernel is the faster one.
SPARSE_DENSITY = 0.2


def is_file(name: str) -> bool:
    return name.lower().endswith('.npz')


def splits_of(name: str) -> tuple[str, ...]:
    """Whether a file has its own shows only when it is read."""
    if name not in CLASSES:
        return (*splits.DRAWN, 'own')
    return (*splits.DRAWN, *STORED_SPLITS.get(CLASSES[name], ()))


def check_split(name: str, split: str) -> None:
    if split not in splits_of(name):
        raise UsageError(f"{name} has no '{split}' split; it has "
                         f"{', '.join(splits_of(name))}")


def default_split(name: str, root: Path) -> str:
    has_own = name not in CLASSES and 'train_mask' in _read(name, root)
    return 'own' if has_own else 'random'


@cache
def as_stored(name: str, root: Path, split: str, directed: bool,
              metric: str | None) -> Data:
    """The features and edges as they come, and the masks of all fixed splits.

    ``y``, ``task`` and ``metric`` are those of :func:`tasks.interpret`.
    """
    check_split(name, split)
    if name == 'Digits':
        data = _digits()
    elif name in CLASSES:
        arguments = [] if name == 'Actor' else [name]
        options = {}
        if name in PLANETOID and split == 'geom-gcn':
            options['split'] = split
        if name == 'Cora_ML' and directed:
            options['to_undirected'] = False
        data = open_dataset(CLASSES[name], root, *arguments, **options)[0]
    else:
        data = copy.copy(_read(name, root))
    metric = metric or METRICS.get(name)
    with naming(name):
        if split == 'own' and 'train_mask' not in data:
            raise UsageError("it has no masks, and so no 'own' split")
        return data.update(tasks.interpret(data.y, metric))


def stored_for(settings: Settings, root: Path) -> Data:
    return as_stored(settings.dataset, root, settings.split, True,
                     settings.options.get('metric'))


@cache
def load(name: str, root: Path, split: str = 'random', directed: bool = False,
         metric: str | None = None) -> Data:
    """The graph as the paper prepares it."""
    data = copy.copy(as_stored(name, root, split, directed, metric))
    if not directed:
        data.edge_index, data.edge_weight = _undirected(data)
    if data.x is not None:
        data.x = data.x.float()
    if name in CITATION:
        # PyG's `NormalizeFeatures` skips rows that sum to less than 1.
        data.x = torch.nn.functional.normalize(data.x, p=1, dim=1)
    return data


def _undirected(data: Data) -> tuple[Tensor, Tensor | None]:
    """Repeats add up, and each pair gets the heavier of its two directions."""
    edges, size = data.edge_index, data.num_nodes

    def merged(values: Tensor) -> tuple[Tensor, Tensor]:
        return to_undirected(*coalesce(edges, values, size), size, 'max')

    # Repeats stay, so that they also reach the models that take no weights.
    pairs, count = merged(torch.ones_like(edges[0]))
    weight = data.edge_weight
    if weight is not None:
        weight = (merged(weight)[1] / count).repeat_interleave(count)
    return pairs.repeat_interleave(count, dim=1), weight


@cache
def _read(name: str, root: Path) -> Data:
    file = (root / 'Own' / f'{name}.npz' if name in OWN else
            root / 'Tables' / f'{name}_nodes.csv' if name in TABLES else
            path(name))
    if name in NAMES and not file.exists():
        raise UsageError(f'{file} is missing, and PyG has no download for it; '
                         f'benchmark/README.md says where it comes from')
    with naming(str(file)):
        return csv_graphs.read(name, root) if name in TABLES else npz.read(
            file)


def open_dataset(class_name: str, root: Path, *arguments: Any,
                 **options: Any) -> Dataset:
    folder = root / class_name
    label = ' '.join([class_name, *map(str, arguments)])
    with (one_line_errors(f'cannot load {label} from {folder}'),
          contextlib.redirect_stderr(io.StringIO())):  # PyG's log.
        with _one_at_a_time(folder):
            return getattr(datasets, class_name)(str(folder), *arguments,
                                                 **options)


def _one_at_a_time(folder: Path) -> contextlib.AbstractContextManager:
    """Or one job would read the files that another is still writing."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        return contextlib.nullcontext()
    return FileLock(folder / '.lock', mode=0o666)


def with_split(data: Data, split: str, seed: int, run: int) -> Data:
    """Returns the graph with one mask each for the given run."""
    return copy.copy(data).update(splits.masks(data, split, seed, run))


@cache
def prepared_features(name: str, root: Path, metric: str | None) -> Tensor:
    """What the one-call predictor makes of a graph's columns and degrees."""
    data = as_stored(name, root, 'random', True, metric)
    graph = Graph.of(data)
    return Features.measure(data.x, graph)(data.x, graph)


@cache
def centred_if_rounded(x: Tensor) -> Tensor:
    """Casts to float32. A column that would lose digits is centred first."""
    if x.dtype == torch.float32:
        return x
    is_rounded = (x.float() != x).any(dim=0)
    return (x - x.median(dim=0).values * is_rounded).float()


@cache
def rescaled(x: Tensor) -> Tensor:
    """The rows then have a root mean square length of 1."""
    return x / x.square().sum(dim=1).mean().sqrt()


@cache
def sparse_if_faster(x: Tensor) -> Tensor:
    if x.is_sparse_csr or x.count_nonzero() > SPARSE_DENSITY * x.numel():
        return x
    with warnings.catch_warnings():
        warnings.simplefilter('ignore', UserWarning)  # "CSR is in beta".
        return x.to_sparse_csr()


def skewed_graph(num_nodes: int, num_edges: int, seed: int = 0) -> Tensor:
    """An undirected graph of about ``num_edges`` edges, counted both ways.

    One end of each edge is uniform, and the other follows a power law. Node
    numbers carry no locality, which is the hard case for a sparse product.
    """
    generator = torch.Generator().manual_seed(seed)
    rank = torch.rand(num_edges // 2, generator=generator).pow_(3)
    popular = torch.randperm(num_nodes, generator=generator)[
        rank.mul_(num_nodes - 1).long()]
    uniform = torch.randint(num_nodes, rank.shape, generator=generator)
    edges = torch.stack([popular, uniform])[:, popular != uniform]
    return to_undirected(edges, num_nodes=num_nodes)


def _digits() -> Data:
    pixels, labels = load_digits(return_X_y=True)
    # Row i holds i's neighbours, which send their messages to i.
    edge_index, _ = from_scipy_sparse_matrix(kneighbors_graph(pixels, 10).T)
    return Data(x=torch.from_numpy(pixels / 16).float(), edge_index=edge_index,
                y=torch.from_numpy(labels).long())


@contextlib.contextmanager
def one_line_errors(context: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Each downloader and parser has its own kind.
        raise UsageError(
            f'{context}: a file is missing or damaged, or its download failed'
            f' ({first_line(error)})') from error
