"""Polynomials of a constant matrix, with gradients that keep no iterate.

The adjoint of a polynomial in M is the same polynomial in M's transpose, so
memory does not grow with the order.
"""
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from . import kernels
from .csr import Csr
from .product import product


class Iteration(torch.autograd.Function):
    """Runs the steps of ``RepresentingMatrix.iteration``."""
    @staticmethod
    def forward(ctx: Any, matrix: Csr, transposed: bool,
                steps: list[tuple[float, float, float]], x: Tensor) -> Tensor:
        ctx.matrix, ctx.transposed, ctx.steps = matrix, transposed, steps
        matrix, x = matrix.side(transposed), x.contiguous()
        out, previous = steps[0][2] * x, torch.zeros_like(x)
        for a, b, c in steps[1:]:
            following = kernels.multiply(matrix, out).mul_(a).add_(x, alpha=c)
            if b != 0:
                following.add_(previous, alpha=b)
            previous, out = out, following
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, ...]:
        return None, None, None, Iteration.apply(ctx.matrix,
                                                 not ctx.transposed, ctx.steps,
                                                 grad)


class PowerSeries(torch.autograd.Function):
    """The sum of ``theta[k] * (matrix + alpha)^k @ x``, for a scalar alpha."""
    @staticmethod
    def forward(ctx: Any, matrix: Csr, x: Tensor, alpha: Tensor,
                theta: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(x, alpha, theta)
        x = x.contiguous()
        *lower, highest = theta.unbind(0)
        out = highest * x
        for coefficient in reversed(lower):  # Horner's rule.
            out = kernels.multiply(matrix, out, alpha).addcmul_(coefficient, x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, ...]:
        x, alpha, theta = ctx.saved_tensors
        _, needs_x, needs_alpha, needs_theta = ctx.needs_input_grad
        x, power = x.contiguous(), grad.contiguous()
        grad_x, dots = None, []
        for k, coefficient in enumerate(theta.unbind(0)):
            if k > 0:
                power = product(ctx.matrix, None, power, alpha,
                                transposed=True)
            if needs_x:
                grad_x = (coefficient * power if grad_x is None else
                          grad_x.addcmul_(coefficient, power))
            if needs_alpha or needs_theta:
                dots.append((power * x).sum(dim=0) if theta.dim() == 2 else
                            kernels.dot(power, x))
        if not dots:
            return None, grad_x, None, None

        # A scalar commutes with the matrix, so the derivative of the k-th
        # power is k times the power below it.
        grad_theta = torch.stack(dots)
        slopes = (theta[1:] * grad_theta[:-1]).movedim(0, -1)
        orders = torch.arange(1, len(theta), device=theta.device)
        return (None, grad_x, (slopes * orders).sum().view(alpha.shape),
                grad_theta if needs_theta else None)
