"""Reads a graph from a ``.npz`` file that has the keys of a ``Data``."""
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .cli import UsageError, first_line
from .splits import MASKS

KEYS = ('x', 'edge_index', 'y', 'edge_weight', *MASKS)
# What `.astype(str)` makes of the blank cells of NumPy and pandas.
PRINTED_BLANKS = ('nan', 'None', '<NA>', 'NaT')


def read(file: Path) -> Data:
    """The labels are a table of numbers, whose meaning is still open."""
    arrays = _arrays(file)
    y = _labels(arrays['y'])
    data = Data(edge_index=_edges(arrays['edge_index'], len(y)), y=y,
                num_nodes=len(y))
    if 'x' in arrays:
        data.x = _features(arrays['x'], len(y))
    if 'edge_weight' in arrays:
        data.edge_weight = _weights(arrays['edge_weight'], data.num_edges)
    if arrays.keys() & MASKS:
        data.update(_masks(arrays, len(y)))
    return data


def _arrays(file: Path) -> dict[str, np.ndarray]:
    if not file.is_file():
        raise UsageError('there is no such file')
    if not zipfile.is_zipfile(file):
        raise UsageError('it is not a whole .npz file; write it with '
                         'np.savez(file, x=..., edge_index=..., y=...)')
    with np.load(file, allow_pickle=False) as archive:
        for key in ('edge_index', 'y'):
            if key not in archive.files:
                raise UsageError(f"the key '{key}' is missing; it has "
                                 f"{', '.join(archive) or 'no keys'}")
        if unread := [key for key in archive if key not in KEYS]:
            print(f"{file}: ignoring {', '.join(unread)}; the keys that count "
                  f"are {', '.join(KEYS)}", file=sys.stderr)
        return {key: _array(archive, key) for key in KEYS
                if key in archive.files}


def _array(archive: np.lib.npyio.NpzFile, key: str) -> np.ndarray:
    try:
        array = np.asarray(archive[key])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if 'allow_pickle' not in str(error):
            raise UsageError(f"'{key}' is damaged ({first_line(error)})"
                             ) from error
        raise UsageError(
            f"'{key}' holds Python objects, which are never unpickled; "
            f"convert it with .astype(float), class names with .astype(str) "
            f"once their blanks are '', and a sparse matrix with .toarray(), "
            f"and leave out a None"
        ) from error
    if array.dtype.kind not in ('biufUS' if key == 'y' else 'biuf'):
        raise UsageError(f"'{key}' must hold real numbers (got {array.dtype})")
    return array


def _labels(y: np.ndarray) -> Tensor:
    if y.ndim not in (1, 2) or y.size == 0:
        raise _wrong_shape('y', '[nodes] or [nodes, labels]', y)
    if y.dtype.kind in 'US':
        if y.size != len(y):
            raise _wrong_shape('y', '[nodes] if it holds class names', y)
        y = _class_ids(y.ravel())
    # Floats would merge large class ids.
    dtype = {'i': np.int64, 'u': np.uint64}.get(y.dtype.kind, np.float64)
    return _tensor(y, dtype).reshape(len(y), -1)


def _class_ids(y: np.ndarray) -> np.ndarray:
    """An empty name becomes -1."""
    names, ids = np.unique(y, return_inverse=True)
    for name in PRINTED_BLANKS:
        if y.dtype.type(name) in names:
            raise UsageError(
                f"'y' holds {name!r}, which may be a class or a blank cell "
                f"turned into text; rename the class, or write '' for no "
                f"label")
    return np.where(y == y.dtype.type(), -1, ids)


def _edges(edges: np.ndarray, num_nodes: int) -> Tensor:
    if edges.ndim != 2 or 2 not in edges.shape:
        raise _wrong_shape('edge_index', '[2, edges] or [edges, 2]', edges)
    if edges.dtype.kind == 'b' or (edges != np.floor(edges)).any():
        raise UsageError("'edge_index' must hold whole numbers")
    if edges.size and not 0 <= edges.min() <= edges.max() < num_nodes:
        raise UsageError(
            f"'edge_index' runs from {edges.min()} to {edges.max()}, but the "
            f"{num_nodes} rows of 'y' are the nodes 0 to {num_nodes - 1}")
    return _tensor(edges if len(edges) == 2 else edges.T, np.int64)


def _features(x: np.ndarray, num_nodes: int) -> Tensor:
    if x.ndim not in (1, 2) or len(x) != num_nodes or x.size == 0:
        raise _wrong_shape('x', f"[{num_nodes}, features], with a row for "
                           f"each row of 'y'", x)
    # Large numbers, such as times, keep their digits until they are centred.
    dtype = np.float32 if np.can_cast(x.dtype, np.float32) else np.float64
    return _tensor(x, dtype).reshape(num_nodes, -1)


def _weights(weights: np.ndarray, num_edges: int) -> Tensor:
    if weights.shape not in ((num_edges, ), (num_edges, 1)):
        raise _wrong_shape('edge_weight', f'[{num_edges}]', weights)
    weight = _tensor(weights, np.float32).flatten()
    if not (weight.isfinite() & (weight >= 0)).all():
        raise UsageError("'edge_weight' must be finite and not negative")
    return weight


def _masks(arrays: dict[str, np.ndarray], num_nodes: int) -> dict[str, Tensor]:
    """Each has a column for each split. One column serves all splits."""
    masks = [_mask(arrays, key, num_nodes) for key in MASKS]
    counts = [mask.size(1) for mask in masks]
    if len(set(counts) - {1}) > 1:
        raise UsageError(f'the masks hold different numbers of splits: '
                         f'{counts}')
    stacked = torch.stack(torch.broadcast_tensors(*masks))
    if len(shared := (stacked.sum(dim=0) > 1).nonzero()):
        raise UsageError(f'node {int(shared[0, 0])} is in more than one of '
                         f"{', '.join(MASKS)}")
    return dict(zip(MASKS, stacked, strict=True))


def _mask(arrays: dict[str, np.ndarray], key: str, num_nodes: int) -> Tensor:
    if key not in arrays:
        raise UsageError(f"the key '{key}' is missing; give all of "
                         f"{', '.join(MASKS)}, or none")
    mask = arrays[key]
    if not np.isin(mask, (0, 1)).all():
        raise UsageError(f"'{key}' must hold True or False for each node, and "
                         f"not node numbers")
    if mask.ndim not in (1, 2) or num_nodes not in mask.shape or not mask.size:
        raise _wrong_shape(key, f'[{num_nodes}] or [{num_nodes}, splits]',
                           mask)
    return _tensor(mask if len(mask) == num_nodes else mask.T,
                   np.bool_).reshape(num_nodes, -1)


def _tensor(array: np.ndarray, dtype: type) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype))


def _wrong_shape(key: str, wanted: str, array: np.ndarray) -> UsageError:
    return UsageError(f"'{key}' has the shape {list(array.shape)}, and must "
                      f"be {wanted}")
