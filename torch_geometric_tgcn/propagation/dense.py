"""The product of many nodes' features with a weight matrix."""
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


def suits_onednn(x: Tensor, weight: Tensor) -> bool:
    """torch's ``mm`` does not use AVX-512 on AMD processors. oneDNN does."""
    return (_HAS_ONEDNN_AVX512 and x.dim() == 2 and x.size(0) >= MIN_ROWS
            and min(weight.shape) >= MIN_WIDTH and x.size(1) == weight.size(1)
            and x.is_cpu and x.dtype == weight.dtype == torch.float32
            and not torch.is_autocast_enabled('cpu')
            and bool(torch.backends.mkldnn.enabled))


class DenseProduct(torch.autograd.Function):
    """``x @ weight.T``."""
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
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

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, OptTensor]:
        x, weight = ctx.saved_tensors
        grad_x = grad_weight = None
        if ctx.needs_input_grad[1]:
            grad_weight = grad.t() @ x
        if ctx.needs_input_grad[0]:
            grad_x = (DenseProduct.apply(grad, weight.t())
                      if is_plain(grad) else grad @ weight)
        return grad_x, grad_weight


def _as_image(rows: Tensor) -> Tensor:
    return rows[None, :, None].permute(0, 3, 1, 2)
