"""Times contenders in turns, and measures their memory."""
import ctypes
import math
import os
import platform
import random
import time
import tracemalloc
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch

Step = Callable[[], object]

TURN_SECONDS = 0.03
MIN_TURNS = 3
FAR_BEHIND = 3
CLOCK_TICK = 0.012  # A kernel may count CPU time only every 10 ms.
PERCENTILES = {'ms': 50, 'q1_ms': 25, 'q3_ms': 75}

_devices: list[torch.device] = []


def take_turns(steps: dict[str, Step], turns: int, seconds: float,
               rivals: Collection[str] = ()) -> dict[str, dict[str, float]]:
    """Returns each step's median time and quartiles, in milliseconds.

    A slow step drops out after three turns, once it has used ``seconds``. One
    of the ``rivals`` does so as soon as it is far behind the best of them. A
    step that runs elsewhere brings its own ``turn``. Warm the steps up first.
    """
    samples: dict[str, list[float]] = {name: [] for name in steps}
    order, shuffle = list(steps.items()), random.Random(0).shuffle
    for number in range(turns):
        shuffle(order)  # A step's time depends on which one ran before it.
        for name, step in order:
            if number >= MIN_TURNS and sum(samples[name]) > seconds:
                continue
            if number and name in rivals and min(samples[name]) > (
                    FAR_BEHIND * min(np.median(samples[r]) for r in rivals)):
                continue
            samples[name] += (step.turn() if hasattr(step, 'turn') else
                              turn(step))
    return {name: {key: round(1000 * np.percentile(times, share), 4)
                   for key, share in PERCENTILES.items()}
            for name, times in samples.items()}


def turn(step: Step) -> list[float]:
    """The seconds of one call, or of several if they are quick."""
    first = seconds_of(step)
    if first > TURN_SECONDS:
        return [first]
    # The first calls find the caches cold, and may find the threads asleep.
    warm = time.perf_counter() + TURN_SECONDS / 3 - first
    while time.perf_counter() < warm:
        seconds_of(step)
    return [seconds_of(step)
            for _ in range(min(int(TURN_SECONDS / first), 30))]


def settle_allocator() -> None:
    """Makes glibc keep all freed memory, so that a warm step faults no page.

    Else a time depends on what ran before, and in a virtual machine on whether
    the host has taken the pages back.
    """
    if platform.libc_ver()[0] == 'glibc':
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


@contextmanager
def on_all_our_cores() -> Iterator[None]:
    """Lets a process that starts here use the cores of all our threads.

    Under ``OMP_PROC_BIND``, it would inherit the main thread's one core.
    """
    if not hasattr(os, 'sched_getaffinity'):
        yield
        return
    torch.ones(2**20).sum()  # This starts torch's threads.
    own, cores = os.sched_getaffinity(0), set()
    for thread in os.listdir('/proc/self/task'):
        with suppress(ProcessLookupError):
            cores |= os.sched_getaffinity(int(thread))
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def wait_until_idle() -> None:
    """Waits, for a second at most, until this process's threads sleep.

    OpenMP's threads spin after their work, on cores that others need.
    """
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(CLOCK_TICK)
        if time.process_time() - before < CLOCK_TICK / 10:
            return


def peak_megabytes(step: Step, device: str = 'cpu') -> float | None:
    """The most memory that the step holds at once, beyond what it found.

    It is None on a device that records no peak.
    """
    if torch.device(device).type != 'cpu':
        module = torch.get_device_module(device)
        if not hasattr(module, 'max_memory_allocated'):
            return None
        module.reset_peak_memory_stats(device)
        before = module.memory_allocated(device)
        step()
        return (module.max_memory_allocated(device) - before) / 1e6

    os.environ.setdefault('KINETO_LOG_LEVEL', '6')  # Or it logs each start.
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
    if (kind := torch.device(device).type) != 'cpu':
        module = torch.get_device_module(device)
        return (module.get_device_name(device)
                if hasattr(module, 'get_device_name') else kind)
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


@contextmanager
def on_device(device: str) -> Iterator[None]:
    """Meanwhile, each timing waits for this device's queued work."""
    _devices.append(torch.device(device))
    try:
        yield
    finally:
        _devices.pop()


def _wait() -> None:
    for device in _devices:
        if device.type != 'cpu':
            torch.accelerator.synchronize(device)
