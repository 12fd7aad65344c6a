"""A layer's formula, apart from the layer, and the orders to evaluate it in.
"""
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor

from ...compat import has_call_hooks, unless_traced
from ...graph.operators import Operator, plus
from ...signals import has_sparse_layout, widen, working_dtype
from ..linear import SparseInputLinear, bare_weight, dense_linear

Weights = Callable[[Tensor], Tensor]


class Formula:
    """``bias`` plus the sum of ``theta[k] * S^k @ lin_k(x)`` up to ``order``.

    ``lins`` holds a map for each power, or one for all, or none. Without
    ``theta``, every coefficient is 1 if each power has its own map, and
    otherwise only the highest power is used.
    """
    def __init__(self, order: int, theta: OptTensor, lins: list[Any],
                 bias: OptTensor) -> None:
        self.order, self.theta, self.lins, self.bias = order, theta, lins, bias

    def apply(self, S: Operator, x: Tensor) -> Tensor:
        """Evaluates it with the products at the narrower width."""
        hops_first = self._gains_by_hopping_first(S, x)
        if (hops_first and torch.is_grad_enabled() and S.requires_grad
                and not any(p.requires_grad
                            for p in self.lins[0].parameters())):
            x = x.clone()  # With frozen weights, `GCNConv` lets x be edited.
        if self.theta is None or len(self.lins) > 1:
            if hops_first:
                return self.combine(S.powers(x, self.order))
            return self.horner(S, x)
        if hops_first and self.theta.dim() == 1:
            return self._finish(S.polynomial(self.theta, x))
        x = self._apply_lin(0, x)
        check_width(self.theta, x)
        return plus(S.polynomial(self.theta, x), self.bias)

    def horner(self, S: Operator, x: Tensor) -> Tensor:
        """Evaluates it with the weights first, one power's at a time."""
        return S.horner(
            lambda k: self._apply_lin(k, x) if self._has_power(k) else None,
            self.order, () if self.theta is None else self.theta.unbind(0),
            self.bias)

    def combine(self, powers: Iterable[Tensor]) -> Tensor:
        """Evaluates it from each ``S^k @ x``, if the maps are linear."""
        theta, out = self.theta, None
        weighs_once = len(self.lins) <= 1 and (theta is None
                                               or theta.dim() == 1)
        for k, power in enumerate(powers):
            if self._has_power(k):
                term = power if weighs_once else self._apply_lin(k, power)
                out = plus(term if theta is None else theta[k] * term, out)
        assert out is not None
        return self._finish(out) if weighs_once else plus(out, self.bias)

    def _finish(self, x: Tensor) -> Tensor:
        """Applies the one map, and the bias."""
        weight = bare_weight(self.lins[0], x, self.bias) if self.lins else None
        if weight is None:
            return plus(self._apply_lin(0, x), self.bias)
        if x.requires_grad:  # `GCNConv` may let the weight be updated early.
            weight = weight.clone()
        return dense_linear(x, weight, self.bias)

    def _has_power(self, k: int) -> bool:
        return k == self.order or self.theta is not None or len(self.lins) > 1

    def _apply_lin(self, k: int, x: Tensor) -> Tensor:
        lins = self.lins
        return widen(lins[k if len(lins) > 1 else 0](x) if lins else x)

    def _gains_by_hopping_first(self, S: Operator, x: Tensor) -> bool:
        # A sum may overflow the 16 bits that the weights take.
        return (not S.transforms_first and len(self.lins) > 0
                and x.size(-1) < getattr(self.lins[0], 'out_channels', 0)
                and not has_sparse_layout(x) and x.dtype == working_dtype(x)
                and not torch.is_autocast_enabled(x.device.type)
                and all(map(is_linear, self.lins)))


def is_linear(lin: Any) -> bool:
    """Whether it surely commutes with P, and acts on each row alone."""
    return (type(lin).forward in (SparseInputLinear.forward, Linear.forward,
                                  torch.nn.Linear.forward)
            and 'forward' not in lin.__dict__ and lin.bias is None
            and not has_call_hooks(lin, is_called=True))


def rounded(out: Tensor, x: Tensor, bias: OptTensor) -> Tensor:
    """Gives the output the dtype and the strides of ``GCNConv``'s."""
    out, dtype = out.contiguous(), x.dtype
    if bias is not None and bias.dtype != dtype:
        dtype = torch.promote_types(dtype, bias.dtype)
    return out if out.dtype == dtype else out.to(dtype)


@unless_traced
def check_order(theta: Tensor, order: int) -> None:
    if not isinstance(theta, Tensor) or theta.is_complex():
        raise TypeError("'coefficients' must return a real tensor")
    if theta.dim() not in (1, 2) or theta.size(0) != order + 1:
        raise ValueError(f"'theta' has the shape {list(theta.shape)}. Pass "
                         f"K + 1 = {order + 1} values, or as many rows")


@unless_traced
def check_width(theta: Tensor, x: Tensor) -> None:
    if theta.dim() == 2 and theta.size(1) != x.size(-1):
        raise ValueError(f"'theta' has {theta.size(1)} channels, but 'x' has "
                         f"{x.size(-1)}. Give them one width")
