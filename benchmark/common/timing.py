"""Times contenders in turns, and measures their memory."""
import math
import platform
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

Step = Callable[[], object]

TURN_SECONDS = 0.03
MIN_TURNS = 3
PERCENTILES = {'ms': 50, 'q1_ms': 25, 'q3_ms': 75}


def take_turns(steps: dict[str, Step], turns: int,
               seconds: float) -> dict[str, dict[str, float]]:
    """Returns each step's median time and quartiles, in milliseconds.

    A quick step repeats within its turn. A slow one drops out after three
    turns, once it has used ``seconds``. Warm the steps up first.
    """
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for turn in range(turns):
        for name, step in steps.items():
            if turn >= MIN_TURNS and sum(samples[name]) > seconds:
                continue
            first = seconds_of(step)
            repeats = min(int(TURN_SECONDS / first), 30)
            # The first call after another contender finds the caches cold.
            samples[name] += [seconds_of(step)
                              for _ in range(repeats)] or [first]
    return {name: {key: round(1000 * np.percentile(times, share), 4)
                   for key, share in PERCENTILES.items()}
            for name, times in samples.items()}


def peak_megabytes(step: Step, device: str = 'cpu') -> float:
    """The most memory that the step holds at once, beyond what it found."""
    if device != 'cpu':
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6

    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        step()
        numpy_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    changes = sorted((event.start_ns(), event.nbytes())
                     for event in profile.kineto_results.events()
                     if event.name() == '[memory]')
    torch_peak = np.cumsum([0, *(size for _, size in changes)]).max()
    # The two peaks may not coincide, so their sum errs on the high side.
    return float(torch_peak + numpy_peak) / 1e6


def hardware(device: str = 'cpu') -> str:
    if device != 'cpu':
        return torch.cuda.get_device_name(device)
    info = Path('/proc/cpuinfo')
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(':')[1].strip() for line in lines
                 if line.startswith('model name')), platform.machine())
    return f'{name}, {torch.backends.cpu.get_cpu_capability()}'


def seconds_of(step: Step) -> float:
    _wait()
    start = time.perf_counter()
    step()
    _wait()
    return max(time.perf_counter() - start, math.ulp(1.0))


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
