"""The file of precomputed powers.

It is a safetensors file with the tensors ``powers``, of the shape
[N, K + 1, F], and ``degree``. Its metadata holds ``format``, ``version``,
``K``, ``matrix``, ``flow`` and optionally the ``checksum`` of the edges.
"""
import json
import os
import sys
import warnings
import weakref
from multiprocessing import reduction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..files import read_metadata, write_tensors
from ..matrices.formats import to_edges

FORMAT = 'torch_geometric_tgcn.powers'
VERSION = '1'
DTYPES = {'F32': '<f4', 'F64': '<f8'}
CHUNK = 2**16  # So many edges at a time stay in the processor's cache.


class MappedTensor:
    """A tensor mapped from a file. It holds the file open, so its values stay
    the same if another file replaces that one."""
    def __init__(self, file: Path, descriptor: int, start: int,
                 entry: dict[str, Any]) -> None:
        self.file, self.descriptor = file, descriptor
        self.start, self.entry = start, entry
        weakref.finalize(self, os.close, descriptor)

    def tensor(self) -> Tensor:
        first, end = (self.start + at for at in self.entry['data_offsets'])
        # safetensors maps a file as writable, which Linux refuses for one
        # that is larger than memory. So we map it read-only.
        with open(self.descriptor, 'rb', closefd=False) as stream:
            array = np.memmap(stream, np.uint8, 'r')[first:end]
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', UserWarning)  # "Not writable".
            return torch.from_numpy(array.view(
                DTYPES[self.entry['dtype']]).reshape(self.entry['shape']))

    def __reduce__(self) -> tuple[Any, ...]:
        """Hands the open file to another process."""
        # Windows cannot replace an open file, so there its name serves.
        handed = (None if sys.platform == 'win32' else
                  reduction.DupFd(self.descriptor))
        return _reopen, (self.file, handed, self.start, self.entry)


def _reopen(file: Path, handed: Any, *place: Any) -> MappedTensor:
    return MappedTensor(
        file, handed.detach() if handed else os.open(file, os.O_RDONLY),
        *place)


def write(file: Path, values: Tensor, degree: Tensor, matrix: str, flow: str,
          checksum: float | None) -> None:
    if values.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"The file holds float32 or float64, but the powers "
                         f"have {values.dtype}")
    metadata = {'format': FORMAT, 'version': VERSION, 'matrix': matrix,
                'K': str(values.size(1) - 1), 'flow': flow}
    if checksum is not None:
        metadata['checksum'] = repr(checksum)
    write_tensors(file, {'powers': values, 'degree': degree}, metadata)


def read(file: Path) -> tuple[MappedTensor, Tensor, dict[str, str]]:
    """Returns the powers' place, the degrees and the metadata."""
    with file.open('rb') as stream:
        read_metadata(file, FORMAT, [VERSION], 'precomputed powers',
                      'Powers.save')
        size = int.from_bytes(stream.read(8), 'little')
        header = json.loads(stream.read(size))
        try:
            places = [MappedTensor(file.resolve(), os.dup(stream.fileno()),
                                   8 + size, entry)
                      for entry in (header['powers'], header['degree'])]
            values, degree = (place.tensor() for place in places)
            metadata = header['__metadata__']
            K, _, _ = (metadata[key] for key in ('K', 'matrix', 'flow'))
        except KeyError as error:
            raise ValueError(f"'{file}' is damaged: {error} is missing or "
                             f"unknown. Compute the powers again") from error
    if (values.dim() != 3 or str(values.size(1) - 1) != K
            or degree.shape != values.shape[:1]):
        raise ValueError(
            f"'{file}' is damaged: it states K={K}, but holds powers of the "
            f"shape {list(values.shape)} and {degree.numel()} degrees. "
            f"Compute the powers again")
    return places[0], degree.clone(), metadata


def edge_checksum(graph: Adj, edge_weight: OptTensor,
                  num_nodes: int) -> tuple[float, float]:
    """Returns a sum of the weights with scattered factors, and their norm.

    Neither the format, nor the order of the edges, nor merging parallel ones
    changes the sum. Files hold it, so its formula must not change.
    """
    edge_index, weight = to_edges(graph, edge_weight, num_nodes)
    total = squares = 0.0
    for start in range(0, edge_index.size(1), CHUNK):
        source, target = edge_index[:, start:start + CHUNK].cpu().long()
        factor = _scatter(torch.add(target, source, alpha=2**32 + 15)).double()
        if weight is None:
            total, squares = total + float(factor.sum()), squares + len(factor)
        else:
            value = weight[start:start + CHUNK].detach().cpu().double()
            total += float(factor.dot(value))
            squares += float(value.dot(value))
    return total / 2**63, squares**0.5


def _scatter(index: Tensor) -> Tensor:
    """Spreads integers over all of int64, by products that wrap around."""
    index = (index + 1).mul_(0x5851F42D4C957F2D)
    return index.bitwise_xor_(index >> 29).mul_(0x2545F4914F6CDD1D)
