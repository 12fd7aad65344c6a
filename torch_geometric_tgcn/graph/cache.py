"""Finds a prepared graph again, and shares it between layers."""
import ctypes
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from xxhash import xxh3_128, xxh3_128_digest

from .. import compat, threads
from .prepared import PreparedGraph

# The options and shapes, and then what tells graphs of that shape apart.
Key = tuple[Hashable, ...]
MAX_RECENT = 8
# From this size, one thread would hash for as long as a narrow product takes.
SHARED_BYTES, BLOCKS = 2**22, 8
# It has no lock, which a fork could inherit. A race only builds twice.
_GRAPHS: weakref.WeakValueDictionary[Hashable, PreparedGraph] = (
    weakref.WeakValueDictionary())


class Entry(NamedTuple):
    """A graph that a layer has met. ``graph`` is None once it is evicted."""
    key: Key
    graph: PreparedGraph | None = None
    came_back: bool = False
    stream: int | None = None
    identity: Hashable = None
    # Once one of these is dead, another object may have its id or address.
    weakrefs: Sequence[weakref.ref[Any]] = ()

    def stands_for(self, key: Key) -> bool:
        """On an accelerator, a freed graph counts as any other of its shape.
        """
        return self.key == key or (self.key[0] == key[0] and isinstance(
            storage := self.key[1], weakref.ref) and storage() is None)

    def has(self, identity: Hashable) -> bool:
        return (identity is not None and self.identity == identity
                and all(ref() is not None for ref in self.weakrefs))


class GraphCache:
    """Keeps alive the graphs that one layer is likely to need again.

    Those are the newest, and the recent ones that came back after another. So
    a stream of batches holds one graph, and graphs that take turns hold one
    each. A copy or a pickle of a cache is empty.
    """
    def __init__(self) -> None:
        self.recent: list[Entry] = []
        self._captured: set[PreparedGraph] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphCache, ()

    def clear(self) -> None:
        """Keeps only the graphs that the replay of a CUDA graph may read."""
        self.recent = []

    def find(self, options: Hashable, tensors: Sequence[Tensor],
             build: Callable[[], PreparedGraph],
             inputs: tuple[object, object] | None = None) -> PreparedGraph:
        """Returns the graph for these options and the tensors' contents.

        ``inputs`` are the objects that the user passed. If they are given, and
        are the same as before and unedited, it does not read the contents.
        """
        # Each stream has its own graphs, so none has to be synchronised.
        stream = _stream_of(tensors[0]) if tensors[0].is_cuda else None
        identity = None
        if inputs is not None:
            identity = compat.identity_of(options, inputs, tensors)
            if graph := self._find_by_identity(identity, stream):
                return graph

        signature = (options, tensors[0].device, stream,
                     *[(tensor.shape, tensor.dtype) for tensor in tensors])
        key, graph = _find_by_content(signature, tensors)
        if graph and identity is None and self._is_newest(graph):
            return graph

        came_back = self._has_come_back(key)
        # What the graph displaces is freed before it is built.
        self.recent = self._others(key, keep_all=came_back)
        graph = graph or _build(signature, key, tensors, build)
        weakrefs = []
        if inputs is not None:
            graph.is_static = True
            weakrefs = [weakref.ref(part) for part in (
                *inputs, *[tensor.untyped_storage() for tensor in tensors])
                if part is not None]
        entry = Entry(key, graph, came_back, stream, identity, weakrefs)
        self.recent = [*self.recent, entry]
        return graph

    def find_for_capture(
            self, options: Hashable, tensors: Sequence[Tensor],
            inputs: tuple[object, object]) -> PreparedGraph | None:
        """The graph of the same, unedited objects, kept for every replay."""
        identity = compat.identity_of(options, inputs, tensors)
        for entry in reversed(self.recent):
            if entry.has(identity) and entry.graph and entry.graph.is_warm():
                self._captured.add(entry.graph)
                return entry.graph
        return None

    def _find_by_identity(self, identity: Hashable,
                          stream: int | None) -> PreparedGraph | None:
        for age, entry in enumerate(reversed(self.recent)):
            if entry.has(identity) and entry.stream == stream:
                if age > 0:
                    self.recent = [*self._others(entry.key, keep_all=True),
                                   entry]
                return entry.graph
        return None

    def _is_newest(self, graph: PreparedGraph) -> bool:
        return bool(recent := self.recent) and recent[-1].graph is graph

    def _has_come_back(self, key: Key) -> bool:
        for age, entry in enumerate(reversed(self.recent)):
            if entry.stands_for(key):
                return age > 0 or entry.came_back
        return False

    def _others(self, key: Key, keep_all: bool) -> list[Entry]:
        return [
            entry if (keep_all or entry.came_back)
            and not entry.stands_for(key) else Entry(entry.key)
            for entry in self.recent if entry.key != key][1 - MAX_RECENT:]


def _build(signature: Hashable, key: Key, tensors: Sequence[Tensor],
           build: Callable[[], PreparedGraph]) -> PreparedGraph:
    with torch.inference_mode(False), torch.no_grad():
        graph = build()
        if not _is_hashed(tensors[0]):
            graph.inputs = [tensor.clone() for tensor in tensors]
            _GRAPHS[signature] = graph
    _GRAPHS[key] = graph
    return graph


def _stream_of(tensor: Tensor) -> int:
    if compat.is_captured(tensor):
        raise RuntimeError(
            "A CUDA graph cannot hold a look-up of a cached matrix. Capture "
            "the model uncompiled and on dense features, or use "
            "'torch.compile' with mode='reduce-overhead'")
    return torch.cuda.current_stream(tensor.device).stream_id


# Contents ####################################################################

# Unlike `.numpy()`, this takes any dtype and leaves the tensor resizable.
_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t,
                          ctypes.c_int)(('PyMemoryView_FromMemory',
                                         ctypes.pythonapi))
_READ_ONLY = 0x100


def _find_by_content(
        signature: Hashable,
        tensors: Sequence[Tensor]) -> tuple[Key, PreparedGraph | None]:
    """Returns the key of these tensors, and their graph if a layer holds it.
    """
    if _is_hashed(tensors[0]):
        key: Key = (signature, *map(digest, tensors))
        return key, _GRAPHS.get(key)
    # It tries the graph in this memory, or else the newest of this shape.
    key = (signature, weakref.ref(tensors[-1].untyped_storage()),
           *[tensor.data_ptr() for tensor in tensors])
    graph = _GRAPHS.get(key) or _GRAPHS.get(signature)
    return key, graph if graph and _are_equal(tensors, graph.inputs) else None


def _is_hashed(tensor: Tensor) -> bool:
    """An accelerator compares with a copy, as a hash would read everything."""
    return tensor.is_cpu


def _are_equal(tensors: Sequence[Tensor], copies: Sequence[Tensor]) -> bool:
    """Compares them all with one read-back."""
    if len(copies) == 1:
        return torch.equal(tensors[0], copies[0])
    return bool(reduce(torch.logical_and,
                       map(torch.all, map(torch.eq, tensors, copies))))


# `torch.compile` could free the copy while we still read it by its address.
@torch.compiler.disable
def digest(tensor: Tensor) -> bytes:
    """A 128-bit hash of a tensor's values on a CPU."""
    tensor = tensor.resolve_neg().contiguous()
    if not tensor.data_ptr():  # It is empty, or zeros that take no memory.
        tensor = tensor.clone()
    data = _view(tensor.data_ptr(), tensor.nbytes, _READ_ONLY)
    if len(data) < SHARED_BYTES:
        return xxh3_128_digest(data)
    size = -(-len(data) // BLOCKS)
    blocks = [(xxh3_128(), data[i * size:(i + 1) * size])
              for i in range(BLOCKS)]
    threads.exhaust(itertools.starmap(xxh3_128.update, blocks), BLOCKS)
    return xxh3_128_digest(b''.join(state.digest() for state, _ in blocks))
