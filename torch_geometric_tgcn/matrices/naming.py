"""Names a matrix, so that stored powers can be told from another's."""
from functools import partial
from inspect import ismethod
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from .resolver import is_built_in

# Stands for an option whose name does not tell its value.
UNNAMED = '<unnamed>'


def matrix_name(matrix: Any) -> str:
    """Equal for equal matrices. Files hold it, so it must not change."""
    if is_built_in(matrix):
        return repr(matrix)
    # The `repr` of a user's matrix need not show its options.
    options = {
        **{key: value for key, value in vars(matrix).items()
           if key not in vars(torch.nn.Module())},
        **dict(matrix.named_children()),
        **dict(matrix.named_buffers(recurse=False)),
        **dict(matrix.named_parameters(recurse=False)),
    }
    listed = ', '.join(f'{key}={_value_name(options[key])}'
                       for key in sorted(options))
    return f'{type(matrix).__name__}({listed})'


def _value_name(value: object) -> str:
    if isinstance(value, torch.nn.Module):
        return matrix_name(value)
    if isinstance(value, Tensor):
        value = value.detach().to('cpu', torch.float64).numpy()
    if isinstance(value, np.ndarray):
        return f'tensor:{xxhash.xxh3_64_hexdigest(value.tobytes())}'
    if isinstance(value, partial):
        value = (value.func, value.args, value.keywords)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value_name, value))}]"
    if isinstance(value, str):
        return repr(value)
    name = getattr(value, '__qualname__', repr(value))
    # A lambda, a closure and a plain object all have a '<' there.
    return UNNAMED if '<' in name or ismethod(value) else name
