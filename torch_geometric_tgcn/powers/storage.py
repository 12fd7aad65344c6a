"""The file of precomputed powers.

It is a safetensors file with the tensors ``powers``, of the shape
[N, K + 1, F], and ``degree``. Its metadata holds ``format``, ``version``,
``K``, ``matrix`` and ``flow``.
"""
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

FORMAT = 'torch_geometric_tgcn.powers'
VERSION = '1'
DTYPES = {'F32': '<f4', 'F64': '<f8'}


def write(file: Path, values: Tensor, degree: Tensor, matrix: str,
          flow: str) -> None:
    if file.is_dir():
        raise IsADirectoryError(f"'{file}' is a folder. Name a file in it")
    if values.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"The file holds float32 or float64, but the powers "
                         f"have {values.dtype}")
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    metadata = {'format': FORMAT, 'version': VERSION, 'matrix': matrix,
                'K': str(values.size(1) - 1), 'flow': flow}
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


def read(file: Path) -> tuple[Tensor, Tensor, str, str]:
    """Returns the mapped powers, the degrees, the matrix and the flow."""
    with file.open('rb') as stream:
        metadata = _checked_metadata(file)
        # safetensors maps a file as writable, which Linux refuses for one
        # that is larger than memory. So we map its tensors read-only.
        size = int.from_bytes(stream.read(8), 'little')
        header = json.loads(stream.read(size))
        try:
            values, degree = (_mapped(stream, 8 + size, header[name])
                              for name in ('powers', 'degree'))
            K, matrix, flow = (metadata[key]
                               for key in ('K', 'matrix', 'flow'))
        except KeyError as error:
            raise ValueError(f"'{file}' is damaged: {error} is missing or "
                             f"unknown. Compute the powers again") from error
    if (values.dim() != 3 or str(values.size(1) - 1) != K
            or degree.shape != values.shape[:1]):
        raise ValueError(
            f"'{file}' is damaged: it states K={K}, but holds powers of the "
            f"shape {list(values.shape)} and {degree.numel()} degrees. "
            f"Compute the powers again")
    return values, degree.clone(), matrix, flow


def _checked_metadata(file: Path) -> dict[str, str]:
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
    return metadata


def _mapped(stream: BinaryIO, start: int, entry: dict[str, Any]) -> Tensor:
    first, end = (start + offset for offset in entry['data_offsets'])
    array = np.memmap(stream, np.uint8, 'r')[first:end]
    with warnings.catch_warnings():
        warnings.simplefilter('ignore', UserWarning)  # "Not writable".
        return torch.from_numpy(
            array.view(DTYPES[entry['dtype']]).reshape(entry['shape']))
