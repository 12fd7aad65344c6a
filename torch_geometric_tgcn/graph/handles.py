"""Lets a compiled program, which passes only tensors, name Python objects."""
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor

_OBJECTS: dict[int, Any] = {}
_NUMBERS = itertools.count()


def new_handle(value: object) -> Tensor:
    """A tensor that names the object, and keeps it alive."""
    number = next(_NUMBERS)
    with torch.inference_mode(False):
        handle = torch.tensor([number], device='cpu')
    _OBJECTS[number] = value
    weakref.finalize(handle.untyped_storage(), _OBJECTS.pop, number)
    return handle


def look_up(handle: Tensor) -> Any:
    return _OBJECTS[int(handle)]
