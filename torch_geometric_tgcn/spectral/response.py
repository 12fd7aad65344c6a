from typing import cast

import torch
from torch import Tensor

from ..graph.operators import Operator, plus
from ..nn import TaylorLayer
from ..nn.conv.formula import is_linear
from .inputs import widest_dtype


class _Eigenvalues(Operator):
    """A matrix in its own eigenbasis."""
    def __init__(self, values: Tensor) -> None:
        self.values = values

    def apply(self, x: Tensor, add: Tensor | None = None) -> Tensor:
        return plus(self.values * x, add)


def named_layers(model: torch.nn.Module) -> dict[str, TaylorLayer]:
    return {name: module for name, module in model.named_modules()
            if isinstance(module, TaylorLayer)}


def frequency_response(layer: TaylorLayer, eigenvalues: Tensor) -> Tensor:
    r"""The gain of a layer at each eigenvalue :math:`\lambda` of its matrix.

    .. list-table::
        :header-rows: 1

        * - Layer
          - Response
          - Shape for :math:`M` eigenvalues
        * - ``TaylorConv``
          - :math:`\lambda + \alpha`
          - :math:`(M)`
        * - ``SharedTaylorConv``
          - :math:`\sum_k (\lambda + \alpha)^k`
          - :math:`(M)`
        * - ``TaylorProp``
          - :math:`\sum_k \theta_k (\lambda + \alpha)^k`
          - :math:`(M)`, or :math:`(M, F)` with a filter on each channel
        * - ``FullTaylorConv``
          - :math:`\sum_k (\lambda + \alpha)^k \mathbf{\Theta}_k^{\top}`
          - :math:`(M, F_{out}, F_{in})`

    The first two leave out :math:`\mathbf{\Theta}`, which acts alike at every
    eigenvalue. A layer with a per-node :math:`\beta` raises an error.
    """
    if not isinstance(layer, TaylorLayer):
        held = isinstance(layer, torch.nn.Module) and named_layers(layer)
        advice = (f". Pass one, such as model.get_submodule("
                  f"{next(iter(held))!r})" if held else '')
        raise TypeError(f"'{type(layer).__name__}' is not a Taylor "
                        f"layer{advice}")
    if hasattr(layer, 'beta'):
        raise ValueError(
            f"{layer} has a per-node beta, which does not commute with its "
            f"matrix, so it is no function of the eigenvalue. Look at beta "
            f"itself with 'plot_shifts'")
    lins = getattr(layer, 'lins', [])
    if layer._overrides_a_step() or not all(map(is_linear, lins)):
        raise ValueError(f"'{type(layer).__name__}' replaces a step of the "
                         f"formula or hooks into its weights, so its response"
                         f" is unknown")

    alpha, points = layer.alpha, torch.as_tensor(eigenvalues)
    dtype = torch.promote_types(points.dtype, alpha.dtype)
    if dtype == torch.float64:
        dtype = widest_dtype(alpha.device)
    points = points.to(dtype).to(alpha.device) + alpha
    formula = layer._formula(
        points, lambda lin: lambda x: x * cast(Tensor, lin.weight).T)
    formula.bias = None
    if lins:
        points = points[..., None, None]
    else:
        formula.lins = []
        if formula.theta is not None and formula.theta.dim() == 2:
            points = points[..., None]
    gains = formula.horner(_Eigenvalues(points), torch.ones_like(points))
    return gains.mT if lins else gains
