"""Shares built matrices between layers, by the content of their inputs."""
import threading
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch_geometric.typing import OptTensor

from .csr import Csr

_MATRICES: WeakValueDictionary[Hashable, Csr] = WeakValueDictionary()
_LOCK = threading.Lock()


class Holder:
    """Keeps alive the last matrix that one layer used.

    A copy or a pickle of a holder is empty.
    """
    def __init__(self) -> None:
        self.matrix: Csr | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Holder, ()

    def find(self, options: Hashable, tensors: tuple[OptTensor, ...],
             build: Callable[[], Csr]) -> Csr:
        """Returns the matrix for these options and tensor contents."""
        contents = tuple(map(_content, tensors))
        with _LOCK:
            matrix = _MATRICES.get((options, contents))
        if matrix is None:
            self.matrix = None  # Frees the old graph before the new is built.
            with torch.inference_mode(False), torch.no_grad():
                matrix = build()
                for content in contents:
                    if isinstance(content, DeviceContent):
                        content.keep_copy()
            with _LOCK:
                _MATRICES[options, contents] = matrix
        self.matrix = matrix
        return matrix


class DeviceContent:
    """Compares by value on the device, from which hashing would copy."""
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()
        self.kind = (tensor.shape, tensor.dtype, tensor.device)

    def keep_copy(self) -> None:
        self.tensor = self.tensor.clone()

    def __hash__(self) -> int:
        return hash(self.kind)

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, DeviceContent) and self.kind == other.kind
                and torch.equal(self.tensor, other.tensor))


def _content(tensor: OptTensor) -> Hashable:
    # Identity and version counters miss an edit through NumPy or `.data`.
    if tensor is None:
        return None
    return _digest(tensor) if tensor.is_cpu else DeviceContent(tensor)


def _digest(tensor: Tensor) -> Hashable:
    data = tensor.detach().resolve_neg().contiguous()
    if data.dtype in (torch.bfloat16, torch.bool):  # NumPy may refuse these.
        data = data.view(torch.uint8)
    # Unlike `.numpy()`, DLPack leaves the caller's tensor resizable.
    return (tensor.shape, tensor.dtype,
            xxhash.xxh3_128_digest(np.from_dlpack(data).data))
