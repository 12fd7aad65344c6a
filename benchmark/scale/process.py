"""Runs each case in a process of its own, and watches its memory."""
import os
import resource
from collections.abc import Callable
from concurrent.futures import wait
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from pathlib import Path

import torch
from tqdm import tqdm

from common import timing, workers
from common.cli import UsageError
from common.runner import Runner
from common.store import Record

from . import cases, graphs
from .sampling import HAS_SAMPLER

POLL_SECONDS = 0.01
ALLOCATION_ERRORS = ("can't allocate memory", 'std::bad_alloc')


def column(runner: Runner, source: int | str, folder: Path,
           names: list[str] | None, cap: float) -> dict[str, Record]:
    """One graph's results by case. ``folder`` holds the graph meanwhile."""
    store = runner.store('scale')

    @cache
    def graph() -> Record:
        if isinstance(source, str):
            graphs.download_ogb(source, runner.root)
        result = measure(cases.write_graph, source, runner.root, folder)
        if 'stopped' in result:
            raise UsageError(f'the graph {source} does not fit in memory')
        return result

    @cache
    def run(case: str) -> Record:
        graph()
        if case == 'from_powers' and 'stopped' in run('precompute'):
            return {'stopped': 'no powers'}
        return measure(cases.CASES[case], folder, cap_gb=cap)

    results = {'graph': store.get({'graph': source}, graph)}
    for case in tqdm(names or cases.CASES, str(source), leave=False):
        key = {'graph': source, 'case': case, 'cap': cap,
               'threads': torch.get_num_threads()}
        if case == 'sampling' and key not in store and not HAS_SAMPLER:
            if names:
                raise UsageError('sampling needs pyg-lib or torch-sparse')
            continue
        results[case] = store.get(key, lambda case=case: run(case))
    return results


def measure(work: Callable[..., Record], *arguments: object,
            cap_gb: float | None = None) -> Record:
    """Adds ``peak_gb``, and ``private_gb``, which leaves mapped files out.

    The result is ``{'stopped': cause}`` if the work runs out of memory.
    """
    with timing.on_all_our_cores(), workers.pool(1) as pool:
        pid, private = pool.submit(os.getpid).result(), 0.0
        future = pool.submit(_run, partial(work, *arguments), cap_gb)
        while not wait([future], POLL_SECONDS).done:
            private = max(private, _gigabytes(pid, 'RssAnon'))
        try:
            result = future.result()
        except BrokenProcessPool:
            return {'stopped': 'killed'}
        return {**result, 'peak_gb': _gigabytes(pid, 'VmHWM'),
                'private_gb': max(private, _gigabytes(pid, 'RssAnon'))}


def _run(work: Callable[[], Record], cap_gb: float | None) -> Record:
    if cap_gb is not None:
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap_gb * 1e9), ) * 2)
    try:
        return work()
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
