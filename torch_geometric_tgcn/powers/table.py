"""The values behind ``Powers``, which cross processes without a copy."""
import os
import uuid
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from .storage import MappedTensor

_TABLES: WeakValueDictionary[uuid.UUID, 'Table'] = WeakValueDictionary()


@dataclass(eq=False)
class Table:
    # [N, K + 1, F], so that one read from disk serves a node. No view of it
    # may reach a user: a write to a mapped file would be fatal.
    values: Tensor
    degree: Tensor
    checksum: float | None = None  # Of the edges, if they are known.
    mapped: MappedTensor | None = None
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    maker_pid: int = field(default_factory=os.getpid)

    def __post_init__(self) -> None:
        _TABLES[self.token] = self
        self._moved: Table | None = None

    def to(self, device: Any, non_blocking: bool) -> 'Table':
        wanted = torch.empty(0, dtype=self.values.dtype,
                             device=self.values.device).to(device)
        for table in (self, self._moved):
            if (table is not None and table.values.device == wanted.device
                    and table.values.dtype == wanted.dtype):
                return table
        values, degree = (tensor.to(device, non_blocking=non_blocking)
                          for tensor in (self.values, self.degree))
        moved = Table(values, degree, self.checksum)
        if not values.is_cpu:  # Or each sampled batch would move them all.
            self._moved = moved
        return moved

    def __reduce__(self) -> tuple[Any, ...]:
        """Serves other processes only, as ``Powers`` stores its own state."""
        if get_worker_info() is not None and self.maker_pid != os.getpid():
            return _find, (self.token, )  # The loader's process has it.
        return _receive, (self.mapped or self.values, self.degree,
                          self.checksum, self.token, self.maker_pid)


def _find(token: uuid.UUID) -> Table:
    if token not in _TABLES:
        raise RuntimeError("A loader's worker returned powers that this "
                           "process has dropped since. Build the loader again")
    return _TABLES[token]


def _receive(values: Tensor | MappedTensor, degree: Tensor,
             checksum: float | None, token: uuid.UUID, pid: int) -> Table:
    if token in _TABLES:
        return _TABLES[token]
    if isinstance(values, Tensor):
        return Table(values, degree, checksum, None, token, pid)
    return Table(values.tensor(), degree, checksum, values, token, pid)
