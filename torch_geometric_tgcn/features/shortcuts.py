"""The operations of a :class:`FeatureTensor` that work on its stored entries.

Each returns ``None`` for a call that it leaves to torch.
"""
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import compat
from .entries import Entries, drop, sparse_linear
from .tensor import (
    ABOVE_AUTOGRAD,
    BELOW_AUTOGRAD,
    DEVICES,
    DTYPES,
    FeatureTensor,
    entries_of,
    read_dense,
)


def _dropout(input: Tensor, p: float = 0.5, training: bool = True,
             inplace: bool = False) -> OptTensor:
    if training and not inplace and 0 < p <= 1 and (old := entries_of(input)):
        new = Entries(old.pattern, drop(old.values, p, by_bytes=True))
        return FeatureTensor.of(new)
    return None


def _linear(input: Tensor, weight: Tensor,
            bias: OptTensor = None) -> OptTensor:
    if not (all(type(t) in (Tensor, torch.nn.Parameter)
                and (t.dtype, t.device, t.layout)
                == (input.dtype, input.device, torch.strided)
                for t in ([weight] if bias is None else [weight, bias]))
            and weight.dim() == 2 and weight.shape[1:] == input.shape[1:]
            and (bias is None or bias.shape == weight.shape[:1])
            and not torch.is_autocast_enabled(input.device.type)):
        return None
    entries = entries_of(input)
    # A zero times a weight that is not finite gives NaN.
    if entries is None or not math.isfinite(weight.detach().sum()):
        return None
    if torch.is_grad_enabled() and weight.is_contiguous():
        weight = weight.view(-1).view_as(weight)  # Its gradient stays so too.
    return sparse_linear(entries.pattern, entries.values, weight, bias)


def _matmul(*args: Any, **kwargs: Any) -> OptTensor:
    if kwargs or not isinstance(args[1], Tensor) or args[1].dim() != 2:
        return None
    return _linear(args[0], args[1].t())


def _rows(x: Tensor, pick: Callable[[Tensor], Tensor]) -> OptTensor:
    entries = entries_of(x)
    return None if entries is None else FeatureTensor.of(entries.select(pick))


def _index(x: Tensor, indices: Sequence[OptTensor]) -> OptTensor:
    index, *others = indices
    if others or index is None or index.dim() != 1:
        return None
    return _rows(x, lambda rows: rows[index])


def _index_select(x: Tensor, dim: int, index: Tensor,
                  out: OptTensor = None) -> OptTensor:
    rows = None if dim not in (0, -2) else _rows(
        x, lambda rows: rows.index_select(0, index))
    if rows is None or out is None:
        return rows
    fits = type(out) is Tensor and (out.shape, out.dtype, out.device) == (
        rows.shape, rows.dtype, rows.device)
    return out.copy_(read_dense(rows)) if fits else None


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> OptTensor:
    kinds = {(x.shape[1:], x.dtype, x.device) for x in tensors}
    if dim not in (0, -2) or len(kinds) > 1:
        return None
    parts = [entries for x in tensors if (entries := entries_of(x))]
    if len(parts) < len(tensors):
        return None
    return FeatureTensor.of(Entries.stacked(parts))


def _copy(x: Tensor, dtype: torch.dtype | None = None,
          device: torch.device | None = None, non_blocking: bool = False,
          **options: Any) -> OptTensor:
    dtype, device = dtype or x.dtype, device or x.device
    usual = (None, False, torch.strided, torch.preserve_format,
             torch.contiguous_format)
    if (dtype in DTYPES and device.type in DEVICES
            and all(option in usual for option in options.values())
            and (entries := entries_of(x))):
        return FeatureTensor.of(entries.to(device, dtype))
    return None


ABOVE_AUTOGRAD.update({
    F.dropout: _dropout,
    torch.dropout: lambda input, p, train: _dropout(input, p, train),
    F.linear: _linear,
    **dict.fromkeys([torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm,
                     Tensor.mm], _matmul),
})
BELOW_AUTOGRAD.update({
    torch.ops.aten.index.Tensor: _index,
    torch.ops.aten.index_select.default: _index_select,
    torch.ops.aten.index_select.out: _index_select,
    torch.ops.aten.cat.default: _cat,
    torch.ops.aten.clone.default: _copy,
    compat.CONVERT: _copy,
})
