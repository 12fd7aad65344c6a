"""Shares work among torch's own threads, or keeps it on one.

A second pool, such as Numba's, would fight torch's for the cores.
"""
import ctypes
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

import torch

from .compat import c_symbols

T = TypeVar('T')
_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_int64
# Does the parts from `begin` to `end` of a job.
Task = ctypes.CFUNCTYPE(None, _COUNT, _COUNT, _ADDRESS)

_TORCH = c_symbols()
# Each sets the count for the calling thread alone. `torch.set_num_threads`
# would rebuild pools, and reach other threads.
_SETTERS = [getattr(_TORCH, name)
            for name in ('omp_set_num_threads', 'MKL_Set_Num_Threads_Local')
            if hasattr(_TORCH, name)]
_has_shared = _has_lost_threads = False


def can_share() -> bool:
    """Whether we can reach ``parallel_for`` in torch's stable C interface."""
    return hasattr(_TORCH, 'torch_parallel_for')


def share(task: Any, parts: int, job: Any) -> None:
    """Runs a :class:`Task` on all parts of the job, without the GIL."""
    global _has_shared
    if (parts == 1 or _has_lost_threads or not can_share()
            or torch.get_num_threads() == 1):
        task(0, parts, job)
        return
    _has_shared = True
    if _TORCH.torch_parallel_for(0, parts, 1, task, job):
        raise RuntimeError("torch could not run a kernel on its threads")


def exhaust(calls: Iterator[None], parts: int) -> None:
    """Shares out calls into C that release the GIL.

    Each thread ignores its task's arguments, and takes calls until none is
    left. The iterator must run no Python code, in which Ctrl-C would get lost.
    """
    callback = ctypes.CFUNCTYPE(None)(partial(list, calls))
    share(ctypes.cast(callback, Task), parts, None)


def run_alone(op: Callable[..., T], *args: Any) -> T:
    """Keeps whatever torch does in this call on the calling thread.

    Where the cores are busy, each wait for another thread takes milliseconds.
    """
    if not _SETTERS:
        return op(*args)
    # It runs as one call into C, so that Ctrl-C cannot cut it short.
    restore = map(type(_SETTERS[0]).__call__, _SETTERS,
                  repeat(torch.get_num_threads()))
    try:
        for setter in _SETTERS:
            setter(1)
        return op(*args)
    finally:
        list(restore)


def _after_fork() -> None:
    # OpenMP would wait for ever on the threads that stayed with the parent.
    global _has_lost_threads
    _has_lost_threads = _has_shared


if can_share():
    _TORCH.torch_parallel_for.argtypes = (_COUNT, _COUNT, _COUNT, Task,
                                          _ADDRESS)
if hasattr(os, 'register_at_fork'):
    os.register_at_fork(after_in_child=_after_fork)
