"""The file of precomputed powers.

It is a safetensors file with the tensors ``powers``, of the shape
[N, K + 1, F], and ``degree``. Its metadata holds ``format``, ``version``,
``K``, ``matrix``, ``flow`` and optionally the ``checksum`` of the edges.
"""
import json
import os
import sys
import tempfile
import warnings
import weakref
from multiprocessing import reduction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

FORMAT = 'torch_geometric_tgcn.powers'
VERSION = '1'
DTYPES = {'F32': '<f4', 'F64': '<f8'}


class MappedTensor:
    """A tensor in an open file, which stays the same if it is replaced."""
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
    if file.is_dir():
        raise IsADirectoryError(f"'{file}' is a folder. Name a file in it")
    if values.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"The file holds float32 or float64, but the powers "
                         f"have {values.dtype}")
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    metadata = {'format': FORMAT, 'version': VERSION, 'matrix': matrix,
                'K': str(values.size(1) - 1), 'flow': flow}
    if checksum is not None:
        metadata['checksum'] = repr(checksum)
    with tempfile.TemporaryDirectory(prefix='.partial-',
                                     dir=file.parent) as folder:
        partial = Path(folder) / file.name
        partial.touch()
        mode = partial.stat().st_mode  # safetensors would make it private.
        save_file({'powers': values, 'degree': degree}, partial, metadata)
        partial.chmod(mode)
        with partial.open('rb+') as written:
            os.fsync(written.fileno())
        partial.replace(file)


def read(file: Path) -> tuple[MappedTensor, Tensor, dict[str, str]]:
    """Returns the powers' place, the degrees and the metadata."""
    with file.open('rb') as stream:
        _check_format(file)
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


def _check_format(file: Path) -> None:
    try:
        with safe_open(file, framework='numpy') as opened:
            metadata = opened.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"'{file}' is cut short, or is no safetensors file "
                         f"({error}). Copy or compute it again") from error
    if metadata.get('format') != FORMAT:
        raise ValueError(f"'{file}' holds no precomputed powers. Write them "
                         f"with 'Powers.save'")
    if metadata.get('version') != VERSION:
        raise ValueError(f"'{file}' has the format version "
                         f"{metadata.get('version')}, and this release reads "
                         f"{VERSION}. Upgrade torch_geometric_tgcn")
