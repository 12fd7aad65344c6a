"""Runs independent jobs side by side, one thread each."""
import argparse
import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tqdm import tqdm

from .cli import number


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--jobs', type=number(int, 1), default=1,
                        help='processes that work side by side (default: 1)')


def run_all(work: Callable[[Any], object], items: Sequence[Any], jobs: int,
            unit: str) -> None:
    with tqdm(total=len(items), unit=unit, leave=False,
              disable=not items) as progress:
        if jobs == 1 or len(items) <= 1:
            for item in items:
                work(item)
                progress.update()
            return
        # CUDA does not survive a fork.
        with multiprocessing.get_context('spawn').Pool(
                min(jobs, len(items)), torch.set_num_threads, (1, )) as pool:
            for _ in pool.imap_unordered(work, items):
                progress.update()
