"""Loads the node classification data sets, and generates a graph."""
import contextlib
import io
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph
from torch import Tensor
from torch_geometric import datasets
from torch_geometric.data import Data, Dataset
from torch_geometric.utils import from_scipy_sparse_matrix, to_undirected

from .cli import UsageError, first_line

PLANETOID = ('Cora', 'CiteSeer', 'PubMed')
SCORED_BY_AUC = ('Minesweeper', 'Tolokers')
CLASSES = {
    **dict.fromkeys(PLANETOID, 'Planetoid'),
    'Cora_ML': 'CitationFull',
    **dict.fromkeys(['Texas', 'Cornell', 'Wisconsin'], 'WebKB'),
    'Actor': 'Actor',
    'Computers': 'Amazon',
    **dict.fromkeys(SCORED_BY_AUC, 'HeterophilousGraphDataset'),
    'Digits': None,
}
DATASETS = tuple(CLASSES)
CITATION = (*PLANETOID, 'Cora_ML')
SPLITS = ('random', 'public', 'geom-gcn')
NUM_FIXED_SPLITS = 10
# Below this share of non-zero features, the sparse kernel is the faster one.
SPARSE_DENSITY = 0.2


def splits_of(name: str) -> tuple[str, ...]:
    if name in PLANETOID:
        return SPLITS
    if CLASSES[name] in ('WebKB', 'Actor', 'HeterophilousGraphDataset'):
        return 'random', 'geom-gcn'
    return ('random', )


def check_split(name: str, split: str) -> None:
    if split not in splits_of(name):
        raise UsageError(f"{name} has no '{split}' split; it has "
                         f"{' and '.join(splits_of(name))}")


@cache
def load(name: str, root: Path, split: str = 'random',
         directed: bool = False) -> Data:
    """Returns the graph, with the masks of all its fixed splits."""
    check_split(name, split)
    if name == 'Digits':
        data = _digits()
    else:
        arguments = [] if name == 'Actor' else [name]
        options = {}
        if name in PLANETOID and split == 'geom-gcn':
            options['split'] = split
        if name == 'Cora_ML' and directed:
            options['to_undirected'] = False
        data = open_dataset(CLASSES[name], root, *arguments, **options)[0]

    if not directed:
        data.edge_index = to_undirected(data.edge_index,
                                        num_nodes=data.num_nodes)
    if name in CITATION:
        # PyG's `NormalizeFeatures` skips rows that sum to less than 1.
        data.x = torch.nn.functional.normalize(data.x, p=1, dim=1)
    return data


def open_dataset(class_name: str, root: Path, *arguments: Any,
                 **options: Any) -> Dataset:
    folder = root / class_name
    label = ' '.join([class_name, *map(str, arguments)])
    with (one_line_errors(f'cannot load {label} from {folder}'),
          contextlib.redirect_stderr(io.StringIO())):  # PyG's log.
        return getattr(datasets, class_name)(str(folder), *arguments,
                                             **options)


def with_split(data: Data, split: str, seed: int, run: int) -> Data:
    """Returns the graph with one mask each for the given run."""
    if split == 'random':
        generator = torch.Generator().manual_seed(seed)
        rank = torch.randperm(data.num_nodes, generator=generator)
        train_end, val_end = (round(share * len(rank)) for share in (0.1, 0.4))
        masks = [rank < train_end, (rank >= train_end) & (rank < val_end),
                 rank >= val_end]
    else:
        masks = [data.train_mask, data.val_mask, data.test_mask]
        if split == 'geom-gcn':
            masks = [mask[:, run % NUM_FIXED_SPLITS].bool() for mask in masks]
    return Data(x=data.x, edge_index=data.edge_index, y=data.y,
                train_mask=masks[0], val_mask=masks[1], test_mask=masks[2])


@cache
def rescaled(x: Tensor) -> Tensor:
    """The rows then have a root mean square length of 1."""
    return x / x.square().sum(dim=1).mean().sqrt()


@cache
def sparse_if_faster(x: Tensor) -> Tensor:
    if x.count_nonzero() > SPARSE_DENSITY * x.numel():
        return x
    with warnings.catch_warnings():
        warnings.simplefilter('ignore', UserWarning)  # "CSR is in beta".
        return x.to_sparse_csr()


def skewed_graph(num_nodes: int, num_edges: int, seed: int = 0) -> Tensor:
    """An undirected graph with about ``num_edges`` edge columns.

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
