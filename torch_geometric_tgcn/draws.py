"""Gives one thread random numbers of its own.

torch's default generator serves the whole process. Seeding it for one fit
would disturb every other thread, and their draws would disturb the fit.
"""
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_GENERATOR: ContextVar[Callable[[], torch.Generator | None]] = ContextVar(
    'generator', default=lambda: None)
_INITIALIZERS = (torch.Tensor.uniform_, torch.nn.init.uniform_,
                 torch.nn.init.kaiming_uniform_)


def generator() -> torch.Generator | None:
    """The generator of the enclosing :func:`seeded`, if there is one."""
    return _GENERATOR.get()()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Makes the package's own draws, all on this device, follow the seed."""
    token = _GENERATOR.set(
        cache(lambda: torch.Generator(device).manual_seed(seed)))
    try:
        yield
    finally:
        _GENERATOR.reset(token)


class SeededWeights(TorchFunctionMode):
    """Makes new modules draw their weights from :func:`generator`."""
    def __torch_function__(self, function: Any, types: Any, args: Any = (),
                           kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _INITIALIZERS:
            kwargs = {**kwargs, 'generator': generator()}
        return function(*args, **kwargs)
