"""Runs independent jobs side by side, one thread each."""
import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import torch
from tqdm import tqdm

from .cli import UsageError


def run_all(work: Callable[[Any], object], items: Sequence[Any], jobs: int,
            label: str) -> None:
    progress = partial(tqdm, total=len(items), desc=label, leave=False,
                       disable=not items)
    if jobs == 1 or len(items) <= 1:
        for item in progress(items):
            work(item)
        return
    with pool(min(jobs, len(items)), threads=1) as workers:
        for future in progress(as_completed(
                [workers.submit(work, item) for item in items])):
            future.result()


@contextlib.contextmanager
def pool(size: int, threads: int | None = None) -> Iterator[Executor]:
    """New processes. An error, or the death of any, ends them all."""
    others = set(multiprocessing.active_children())
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(size, multiprocessing.get_context('spawn'),
                             _start, (threads, )) as executor:
        try:
            yield executor
        except BrokenProcessPool as error:
            raise UsageError(
                'a worker died, perhaps for lack of memory. Finished results '
                'are stored: run again, with fewer --jobs if any') from error
        except BaseException:  # Leaving the block would wait for every job.
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
            raise


def _start(threads: int | None) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    if threads is not None:
        torch.set_num_threads(threads)
