"""Shares built matrices between layers, by the content of their inputs."""
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..compat import is_captured
from ..kernels.compression import HUB_ENTRIES
from ..kernels.csr import Csr
from ..kernels.digest import digest
from ..matrices.host import to_host

MAX_RECENT = 8
SAMPLES = 256
# It has no lock, which a fork could inherit. A race only builds twice.
_MATRICES: WeakValueDictionary[Hashable, Csr] = WeakValueDictionary()


class Origin(NamedTuple):
    """What a matrix off the CPU was built from."""
    key: Hashable
    options: Hashable
    copies: list[Tensor]
    address: int  # Only a hint at which matrix to compare first.


_ORIGINS: WeakKeyDictionary[Csr, Origin] = WeakKeyDictionary()


class Visit(NamedTuple):
    """A graph that a layer has met, and whether it came back after others."""
    mark: int
    matrix: Csr | None
    came_back: bool


class Holder:
    """Keeps alive the matrices that one layer is likely to need again.

    On each device, those are the newest graph's, and those of recent graphs
    that came back. So a stream of batches holds one matrix, and graphs that
    take turns hold one each. A copy or a pickle of a holder is empty.
    """
    def __init__(self) -> None:
        self.recent: dict[torch.device, list[Visit]] = {}
        self.sizes: list[int] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Holder, ()

    def find(self, options: Hashable, tensors: tuple[Tensor, OptTensor]
             | tuple[Tensor], build: Callable[[], Csr]) -> Csr:
        """Returns the matrix for these options and tensor contents."""
        # Identity and version counters miss an edit through NumPy or `.data`.
        given = [tensor for tensor in tensors if tensor is not None]
        device, is_hashed = given[0].device, _is_hashed(given[0])
        options = (options, device, *[(t.shape, t.dtype) for t in given])
        recent = self.recent.get(device, [])
        newest = recent[-1].matrix if recent else None
        key: Hashable
        if is_hashed:
            key = (options, *map(digest, given))
            matrix = _MATRICES.get(key)
        else:
            key, matrix = _compare(options, given, recent)
        if matrix is not None and matrix is newest:
            return matrix

        mark, newest = hash(key), None
        came_back = mark in [visit.mark for visit in recent]
        recent = [v for v in recent if v.mark != mark][1 - MAX_RECENT:]
        if not came_back:  # What it displaces is freed before it is built.
            recent = [visit if visit.came_back or visit.matrix is None else
                      Visit(visit.mark, None, False) for visit in recent]
        self.recent[device] = recent
        if matrix is None:
            with torch.inference_mode(False), torch.no_grad():
                matrix = build()
                if not is_hashed:
                    _ORIGINS[matrix] = Origin(
                        key, options, [t.clone() for t in given],
                        given[0].data_ptr())
                    _MATRICES[options] = matrix
            _MATRICES[key] = matrix
        self.recent[device] = [*recent, Visit(mark, matrix, came_back)]
        return matrix

    def has_met(self, size: int) -> bool:
        """Whether one of the recent graphs had this size, which it notes."""
        others = [other for other in self.sizes if other != size]
        has_met = len(others) < len(self.sizes)
        self.sizes = [*others[1 - MAX_RECENT:], size]
        return has_met

    def may_have_hub(self, target: Tensor) -> bool:
        """Judges edges that cannot be read by the matrices of their size."""
        hubs = [bool(visit.matrix.hubs)
                for visit in self.recent.get(target.device, [])
                if visit.matrix and visit.matrix.num_entries == len(target)]
        return any(hubs) if hubs else len(target) > HUB_ENTRIES


def _is_hashed(tensor: Tensor) -> bool:
    """An accelerator compares with a copy, as a hash would read everything."""
    if is_captured(tensor):
        raise RuntimeError(
            "A CUDA graph cannot hold a look-up of a cached matrix. Capture "
            "the model uncompiled and on dense features, or use "
            "'torch.compile' with mode='reduce-overhead'")
    return tensor.is_cpu


def _compare(options: Hashable, tensors: list[Tensor],
             recent: list[Visit]) -> tuple[Hashable, Csr | None]:
    """Returns the key of these tensors, and their matrix if it exists.

    The first graph of a shape needs no read-back, and no more of a key. So it
    is compared, as are the layer's newest and the last built of that shape.
    """
    alike = {matrix: origin for matrix in [
        _MATRICES.get(options), *[visit.matrix for visit in recent]]
        if matrix and (origin := _ORIGINS[matrix]).options == options}
    if not alike:
        return options, None
    last_built, newest = next(iter(alike)), next(reversed(alike))
    likely = [matrix for matrix, origin in alike.items()
              if matrix in (last_built, newest) or origin.key == options]
    address = tensors[0].data_ptr()
    for matrix in sorted(likely, key=lambda m: alike[m].address != address):
        if _is_built_from(matrix, tensors):
            return alike[matrix].key, matrix
    key = (options, *map(digest, _sketch(tensors)))
    found = _MATRICES.get(key)
    return key, found if found and _is_built_from(found, tensors) else None


def _sketch(tensors: list[Tensor]) -> list[Tensor]:
    """Tells most contents apart, so that one candidate is left to compare."""
    flat = [tensor.detach().flatten() for tensor in tensors]
    return to_host(*[t[::len(t) // SAMPLES + 1] for t in flat],
                   *[t.sum(0, keepdim=True) for t in flat])


def _is_built_from(matrix: Csr, tensors: list[Tensor]) -> bool:
    copies = _ORIGINS[matrix].copies
    if len(copies) == 1:
        return torch.equal(tensors[0], copies[0])
    first, second = map(torch.eq, tensors, copies)
    return bool(first.all() & second.all())
