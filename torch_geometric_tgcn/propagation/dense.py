"""The product of many nodes' features with a weight matrix."""
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .memory import is_plain, new_matrix

MIN_ROWS = 8192
MIN_WIDTH = 32
# oneDNN generates and keeps code for each shape, so it sees only 32 of them.
ROW_QUANTUM = 1024
BLOCK_ROWS = 32 * ROW_QUANTUM
_HAS_ONEDNN_AVX512 = (torch.backends.mkldnn.is_available()
                      and torch.backends.cpu.get_cpu_capability() == 'AVX512')


def may_suit_onednn(x: Tensor, weight: Tensor) -> bool:
    """torch's ``mm`` does not use AVX-512 on AMD processors. oneDNN does."""
    return (_HAS_ONEDNN_AVX512 and x.dim() == 2 and x.is_cpu
            and min(weight.shape) >= MIN_WIDTH and x.size(1) == weight.size(1)
            and x.dtype == weight.dtype == torch.float32
            and not torch.is_autocast_enabled('cpu'))


def dense_product(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T``, with gradients."""
    if x.size(0) < MIN_ROWS or not is_plain(x):
        return torch.nn.functional.linear(x, weight)
    return _DenseProduct.apply(x, weight)


def multiply(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T``, without gradients."""
    if x.size(0) < MIN_ROWS or not torch.backends.mkldnn.enabled:
        return x @ weight.t()
    out = new_matrix(x, x.size(0), weight.size(0))
    # A convolution is torch's public way to oneDNN. The dilation changes
    # nothing, but stops torch from using `mm` when it has one thread.
    kernel = weight.contiguous()[:, :, None, None]
    end = x.size(0) // ROW_QUANTUM * ROW_QUANTUM
    for rows, target in zip(x[:end].split(BLOCK_ROWS),
                            out[:end].split(BLOCK_ROWS), strict=True):
        _as_image(target).copy_(
            torch.conv2d(_as_image(rows.contiguous()), kernel, dilation=2))
    torch.mm(x[end:], weight.t(), out=out[end:])
    return out


def gradients(
    ctx: Any, grad: Tensor, product: Callable[[Tensor, Tensor], Tensor]
) -> tuple[OptTensor, OptTensor]:
    x, weight = ctx.saved_tensors
    needs_x, needs_weight = ctx.needs_input_grad
    return (product(grad, weight.t()) if needs_x else None,
            grad.t() @ x if needs_weight else None)


class _DenseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return multiply(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, OptTensor]:
        return gradients(ctx, grad, dense_product)


def _as_image(rows: Tensor) -> Tensor:
    return rows[None, :, None].permute(0, 3, 1, 2)
