"""The fast route: products with a matrix in compressed rows."""
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..kernels import fused, sparse
from ..kernels.csr import Csr
from ..kernels.fused import polynomials
from ..kernels.gpu import layers
from .affine import affine, gains_as_one_step
from .at_once import layer_at_once
from .base import Operator, plus
from .products import Sparse, product, take_rows


class CompressedRows(Operator):
    """``matrix + diag(shift)``, on real features of the shape [N, F]."""
    def __init__(self, matrix: Sparse, shift: OptTensor = None) -> None:
        self.matrix, self.shift = matrix, shift
        rows, entries, transposed = matrix
        # In an eager call with fixed entries, several steps can run as one.
        self.constant = None
        if isinstance(rows, Csr) and entries is None:
            self.constant = rows.side(transposed)

    @property
    def requires_grad(self) -> bool:
        return any(part is not None and part.requires_grad
                   for part in (self.matrix.entries, self.shift))

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        if add is not None and add.element_size() < x.element_size():
            add = add.to(x.dtype)  # The kernels take one dtype.
        if self.constant is None:
            return product(self.matrix, x, self._shift_for(x), add)
        return affine(self.constant, x, None, self._shift_for(x), add)

    def shifted(self, shift: Tensor) -> Operator:
        return CompressedRows(self.matrix, plus(shift, self.shift))

    def apply_weighted(self, x: Tensor, weight: Tensor,
                       add: OptTensor) -> Tensor:
        if (self.constant is None or not weight.requires_grad
                or not gains_as_one_step(x, weight)):
            return super().apply_weighted(x, weight, add)
        return affine(self.constant, x, weight, self._shift_for(x), add)

    def apply_at_once(self, x: Tensor, weight: Tensor,
                      bias: OptTensor) -> OptTensor:
        shift = self._shift_for(x)
        # It keeps x, which `GCNConv` does only for the weight's gradient.
        if (self.constant is None
                or (torch.is_grad_enabled() and not weight.requires_grad)
                or not layers.takes(self.constant, x, weight, shift, bias)):
            return None
        return layer_at_once(self.constant, x, weight, shift, bias)

    def apply_adding(self, x: Tensor, factor: Tensor, add: Tensor) -> Tensor:
        if self.constant is None or torch.is_grad_enabled():
            return super().apply_adding(x, factor, add)
        return sparse.multiply(self.constant, x, self._shift_for(x), add,
                               factor)

    def polynomial(self, theta: Tensor, x: Tensor) -> Tensor:
        if (self.constant is None or self.shift is None
                or self.shift.numel() != 1):
            return super().polynomial(theta, x)
        return _Polynomial.apply(self.constant, self._shift_for(x), theta, x)

    def _shift_for(self, x: Tensor) -> OptTensor:
        shift = self.shift
        return (shift if shift is None or shift.dtype == x.dtype else
                shift.to(x.dtype))


class OnColumns(Operator):
    """Gives an operator on real [N, F] any batch of signals, complex too."""
    def __init__(self, base: Operator, node_dim: int) -> None:
        self.base, self.node_dim = base, node_dim

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        if x.is_complex():
            return plus(torch.complex(self.apply(x.real), self.apply(x.imag)),
                        add)
        rows = x.movedim(self.node_dim, 0)
        out = self.base.apply(rows.flatten(1))
        return plus(out.view_as(rows).movedim(0, self.node_dim), add)


class _Polynomial(torch.autograd.Function):
    """A polynomial in a constant matrix plus a scalar, which keeps no iterate.

    Its adjoint is the same polynomial in the transpose.
    """
    @staticmethod
    def forward(ctx: Any, rows: Csr, alpha: Tensor, theta: Tensor,
                x: Tensor) -> Tensor:
        _, needs_alpha, needs_theta, _ = ctx.needs_input_grad
        ctx.rows = rows
        ctx.save_for_backward(alpha, theta,
                              x if needs_alpha or needs_theta else None)
        if fused.takes_polynomial(rows, alpha, theta, x):
            return polynomials.polynomial(rows, alpha, theta, x)
        return Operator.polynomial(CompressedRows(Sparse(rows), alpha), theta,
                                   x.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, ...]:
        alpha, theta, x = ctx.saved_tensors
        _, _, needs_theta, needs_x = ctx.needs_input_grad
        rows = take_rows(ctx)
        if not torch.is_grad_enabled() and fused.takes_polynomial(
                rows.side(True), alpha, theta, grad, x):
            of_x, of_theta = polynomials.polynomial_gradients(
                rows.side(True), alpha, theta, grad, x, needs_x)
        else:
            adjoint = CompressedRows(Sparse(rows).t(), alpha)
            of_x, of_theta = _gradients(adjoint, theta, grad, x, needs_x)
        if of_theta is None:
            return None, None, None, of_x

        # A scalar commutes with the matrix, so the derivative of the k-th
        # power is k times the power below it.
        slopes = (theta[1:] * of_theta[:-1]).movedim(0, -1)
        orders = torch.arange(1, len(theta), device=theta.device)
        return (None, (slopes * orders).sum().view(alpha.shape),
                of_theta if needs_theta else None, of_x)


def _gradients(adjoint: Operator, theta: Tensor, grad: Tensor, x: OptTensor,
               needs_x: bool) -> tuple[OptTensor, OptTensor]:
    """Those of x and theta. Theta gets one if ``x`` is given."""
    of_x, dots = None, []
    for factor, power in zip(
            theta, adjoint.powers(grad.contiguous(), len(theta) - 1),
            strict=True):
        if needs_x:
            of_x = (factor * power if of_x is None else
                    of_x.addcmul_(factor, power))
        if x is not None:
            x = x.contiguous()
            dots.append((power * x).sum(dim=0) if theta.dim() == 2 else
                        sparse.dot(power, x))
    return of_x, torch.stack(dots) if dots else None
