import os
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from common import timing


def test_peak_memory():
    def step():
        for _ in range(3):
            torch.ones(10**6)
        np.ones(10**6)

    assert timing.peak_megabytes(step) == pytest.approx(12, abs=0.1)


def test_only_a_rival_that_is_far_behind_loses_its_turns():
    calls = Counter()

    def step(name, seconds):
        return SimpleNamespace(turn=lambda: calls.update([name]) or [seconds])

    seconds = {'ours': 50, 'best': 1, 'near': 2.5, 'far': 4}
    times = timing.take_turns({n: step(n, s) for n, s in seconds.items()}, 5,
                              seconds=100, rivals=['best', 'near', 'far'])
    assert calls == {'ours': 3, 'best': 5, 'near': 5, 'far': 1}
    assert {n: t['ms'] / 1000 for n, t in times.items()} == seconds


def test_waiting_lasts_while_the_process_uses_a_core(monkeypatch):
    used = iter([0, 0.01, 0.01, 0.02, 0.02, 0.02, 'not read'])
    monkeypatch.setattr(timing, 'time', SimpleNamespace(
        process_time=used.__next__, monotonic=lambda: 0, sleep=lambda _: None))
    timing.wait_until_idle()
    assert next(used) == 'not read'


@pytest.mark.skipif(sys.platform != 'linux', reason='needs affinities')
def test_a_child_of_bound_threads_gets_all_their_cores():
    program = textwrap.dedent('''
        import os, subprocess, sys
        wanted = min(len(os.sched_getaffinity(0)), 2)
        from common import timing
        with timing.on_all_our_cores():
            subprocess.run([sys.executable, '-c', 'import os; assert len('
                            f'os.sched_getaffinity(0)) >= {wanted}'],
                           check=True)
    ''')
    subprocess.run([sys.executable, '-c', program], check=True,
                   cwd=Path(timing.__file__).parents[1], env={
                       **os.environ, 'OMP_PROC_BIND': 'true',
                       'OMP_NUM_THREADS': '2', 'MKL_NUM_THREADS': '2'})
