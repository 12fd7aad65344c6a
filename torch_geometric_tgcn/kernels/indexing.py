"""Index operations, through NumPy where that is faster on a CPU.

Pass only our own tensors as ``index``: NumPy makes them unresizable.
"""
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..compat import is_plain


def is_sorted(index: Tensor) -> bool:
    values: Any = index.numpy() if index.is_cpu else index
    return bool((values[1:] >= values[:-1]).all())


def stable_sort(index: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Sorts values below ``bound``, and also returns their order."""
    if not index.is_cpu or bound > 2**16 or index.numel() >= 2**15:
        return index.sort(stable=True)
    # torch counts only for long inputs. NumPy does so for all 16-bit ones.
    values = index.numpy()
    order = values.astype(np.uint16).argsort(kind='stable')
    return torch.from_numpy(values.take(order)), torch.from_numpy(order)


def take(values: Tensor, index: Tensor) -> Tensor:
    if index.numel() < 2**14 or not values.is_cpu or not is_plain(values):
        return values.index_select(0, index)
    return torch.from_numpy(
        np.from_dlpack(values.detach()).take(index.numpy()))
