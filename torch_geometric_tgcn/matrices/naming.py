"""Names a matrix, so that stored powers can be told from another's."""
from typing import Any

import torch
import xxhash
from torch import Tensor

from .resolver import is_built_in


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
        values = value.detach().to('cpu', torch.float64).contiguous().numpy()
        return f'tensor:{xxhash.xxh3_64_hexdigest(values.tobytes())}'
    if callable(value):  # Its `repr` would hold an address.
        return getattr(value, '__qualname__', repr(value))
    return repr(value)
