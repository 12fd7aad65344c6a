"""Runs a measurement in a process of its own, and watches its memory."""
import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from common import workers
from common.store import Record

POLL_SECONDS = 0.01
ALLOCATION_ERRORS = ("can't allocate memory", 'std::bad_alloc')


def measure(work: Callable[..., Record], *arguments: object,
            cap_gb: float | None = None) -> Record:
    """Adds ``peak_gb``, and ``private_gb``, which leaves mapped files out.

    The result is ``{'stopped': cause}`` if the work runs out of memory.
    """
    with workers.pool(1) as pool:
        pid = pool.submit(_limit_memory, cap_gb).result()
        future, private = pool.submit(_run, work, *arguments), 0.0
        while not wait([future], POLL_SECONDS).done:
            private = max(private, _gigabytes(pid, 'RssAnon'))
        try:
            result = future.result()
        except BrokenProcessPool:
            return {'stopped': 'killed'}
        return {**result, 'peak_gb': _gigabytes(pid, 'VmHWM'),
                'private_gb': max(private, _gigabytes(pid, 'RssAnon'))}


def _limit_memory(cap_gb: float | None) -> int:
    if cap_gb is not None:
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap_gb * 1e9), ) * 2)
    return multiprocessing.current_process().pid


def _run(work: Callable[..., Record], *arguments: object) -> Record:
    try:
        return work(*arguments)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(
                text in str(error) for text in ALLOCATION_ERRORS):
            raise
        return {'stopped': 'over the cap'}


def _gigabytes(pid: int, field: str) -> float:
    """0 for a process that has ended."""
    try:
        lines = Path(f'/proc/{pid}/status').read_text().splitlines()
    except OSError:
        return 0.0
    return next((round(int(line.split()[1]) * 1024 / 1e9, 3)
                 for line in lines if line.startswith(f'{field}:')), 0.0)
