"""The sparse product with its gradients, to any order."""
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from . import kernels
from .csr import Csr, FilledCsr


def product(matrix: Csr, entries: OptTensor, x: Tensor,
            shift: OptTensor = None, add: OptTensor = None,
            transposed: bool = False) -> Tensor:
    """Returns ``matrix @ x + shift * x + add``.

    ``entries`` receives the gradient of a :class:`FilledCsr`.
    """
    if not torch.is_grad_enabled():
        return kernels.multiply(matrix.side(transposed), x, shift, add)
    return _Product.apply(matrix, transposed, entries, x, shift, add)


def shift_gradient(grad: Tensor, x: Tensor, shift: Tensor) -> Tensor:
    """The gradient of ``shift * x``, with no temporary of the size of x."""
    if shift.numel() == 1:
        return kernels.dot(grad, x).view(shift.shape)
    return torch.bmm(grad.unsqueeze(1), x.unsqueeze(2)).view(shift.shape)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Csr, transposed: bool, entries: OptTensor,
                x: Tensor, shift: OptTensor, add: OptTensor) -> Tensor:
        _, _, needs_entries, _, needs_shift, _ = ctx.needs_input_grad
        ctx.matrix, ctx.transposed = matrix, transposed
        ctx.save_for_backward(entries,
                              x if needs_entries or needs_shift else None,
                              shift)
        return kernels.multiply(matrix.side(transposed), x, shift, add)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, ...]:
        entries, x, shift = ctx.saved_tensors
        _, _, needs_entries, needs_x, needs_shift, needs_add = (
            ctx.needs_input_grad)
        grad = grad.contiguous()
        grad_entries = grad_x = grad_shift = None
        if needs_entries:
            ends = (x, grad) if ctx.transposed else (grad, x)
            grad_entries = _EntryDots.apply(ctx.matrix.pattern, *ends)
        if needs_shift:
            grad_shift = shift_gradient(grad, x, shift)
        if needs_x:
            grad_x = product(ctx.matrix, entries, grad, shift,
                             transposed=not ctx.transposed)
        return (None, None, grad_entries, grad_x, grad_shift,
                grad if needs_add else None)


class _EntryDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Csr, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        return kernels.entry_dots(pattern, left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, ...]:
        left, right = ctx.saved_tensors
        matrix = FilledCsr(ctx.pattern, grad)
        return (None, product(matrix, grad, right),
                product(matrix, grad, left, transposed=True))
