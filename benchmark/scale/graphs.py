"""Large labelled graphs: generated ones, and OGB's."""
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage
from torch_geometric.utils import to_undirected

from common.cli import UsageError
from common.datasets import one_line_errors

# ogbn-products has about these proportions.
EDGES_PER_NODE, FEATURES, CLASSES, TRAIN_SHARE = 50, 100, 47, 0.08
SAME_CLASS_SHARE = 0.5
VAL_SHARE = 0.02
OGB_NAMES = ('ogbn-arxiv', 'ogbn-products', 'ogbn-papers100M')


def generate(num_edges: int) -> Data:
    """An undirected graph whose ``edge_index`` has ``num_edges`` columns.

    One end of each edge is uniform, and the other follows a power law. A
    feature vector is its class's mean under heavy noise.
    """
    random = np.random.default_rng(0)
    num_nodes = max(num_edges // EDGES_PER_NODE, 2 * CLASSES)
    ids = random.permutation(num_nodes)  # Node numbers carry no locality.
    # An edge is the key i * N + j, as `to_undirected` would take several
    # times the memory.
    keys = np.empty(0, np.int64)
    while missing := num_edges // 2 - len(keys):
        first, second = (ids[end] for end in _draw(random, num_nodes, missing))
        new = np.minimum(first, second) * num_nodes + np.maximum(first, second)
        keys = np.concatenate([keys, np.sort(new[first != second])])
        keys.sort(kind='stable')  # Merges the two sorted parts.
        keys = keys[np.diff(keys, prepend=-1) > 0]
    keys = np.concatenate([keys,
                           keys % num_nodes * num_nodes + keys // num_nodes])
    keys.sort()
    edge_index = np.empty((2, len(keys)), np.int64)
    np.divmod(keys, num_nodes, out=tuple(edge_index))

    y = ids.argsort() % CLASSES
    x = random.standard_normal((num_nodes, FEATURES), np.float32)
    x += 0.1 * random.standard_normal((CLASSES, FEATURES), np.float32)[y]
    order = torch.from_numpy(random.permutation(num_nodes))
    return Data(x=torch.from_numpy(x), y=torch.from_numpy(y),
                edge_index=torch.from_numpy(edge_index),
                train_nodes=order[:round(TRAIN_SHARE * num_nodes)].clone(),
                val_nodes=order[-round(VAL_SHARE * num_nodes):].clone())


def _draw(random: np.random.Generator, num_nodes: int,
          count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of ranks. A node's class is its rank modulo the classes."""
    uniform = random.integers(num_nodes, size=count)
    popular = ((num_nodes - CLASSES) * random.random(count)**3).astype(int)
    joins_class = random.random(count) < SAME_CLASS_SHARE
    return uniform, popular + (uniform - popular) % CLASSES * joins_class


def download_ogb(name: str, root: Path) -> None:
    """Call it in the main process, where the user can answer ogb."""
    own = root / 'OGB' / name.replace('-', '_')
    if own.is_dir() and not list(own.glob('RELEASE_v*.txt')):
        # ogb would offer to delete the folder.
        if any(entry.is_file() for entry in own.rglob('*')):
            raise UsageError(f'{own} has no RELEASE file, so its download is '
                             f'incomplete; move it away, and run again')
        shutil.rmtree(own)  # An unanswered question left it empty.

    with _ogb(name, root) as dataset_class:
        class Download(dataset_class):
            @property
            def processed_file_names(self) -> str:
                raise StopIteration  # Reading the graph is a worker's job.

        try:
            with suppress(StopIteration):
                Download(name, str(root / 'OGB'))
        except (EOFError, SystemExit) as error:
            raise UsageError(
                f"{name} was not downloaded; answer ogb's question with y, in "
                f"a terminal or through a pipe") from error


@contextmanager
def _ogb(name: str, root: Path) -> Iterator[type]:
    # With this module, importing ogb would ask PyPI for its latest version.
    sys.modules['outdated'] = None
    from ogb.nodeproppred import PygNodePropPredDataset

    # ogb pickles a `Data`, which torch refuses to load by default. A context
    # would also take back, at its end, what PyG itself has allowed.
    torch.serialization.add_safe_globals(
        [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage])
    with (one_line_errors(f"cannot load {name} from {root / 'OGB'}"),
          redirect_stdout(sys.stderr)):  # Its progress is no part of a table.
        yield PygNodePropPredDataset


def load_ogb(name: str, root: Path) -> Data:
    """Reads what ``download_ogb`` left, and declines a newer version."""
    with _ogb(name, root) as dataset_class, patch('sys.stdin', StringIO('n')):
        dataset = dataset_class(name, str(root / 'OGB'))
        data, split = dataset[0], dataset.get_idx_split()
    # The unlabelled papers of ogbn-papers100M have NaN, and are in no split.
    return Data(x=data.x, y=data.y.flatten().nan_to_num(0).long(),
                edge_index=to_undirected(data.edge_index,
                                         num_nodes=data.num_nodes),
                train_nodes=split['train'], val_nodes=split['valid'])
