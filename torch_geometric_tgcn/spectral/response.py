import torch
from torch import Tensor

from ..nn import (
    FullTaylorConv,
    SharedTaylorConv,
    TaylorConv,
    TaylorLayer,
    TaylorProp,
)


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
    if isinstance(layer, TaylorLayer) and hasattr(layer, 'beta'):
        raise ValueError(
            f"{layer} has a per-node beta, which does not commute with its "
            f"matrix, so it is no function of the eigenvalue. Look at beta "
            f"itself with 'plot_shifts'")
    if isinstance(layer, TaylorConv):
        theta = layer.alpha.new_tensor([0, 1])
    elif isinstance(layer, SharedTaylorConv):
        theta = layer.alpha.new_ones(layer.K + 1)
    elif isinstance(layer, TaylorProp):
        theta = layer.theta
    elif isinstance(layer, FullTaylorConv):
        theta = torch.stack(
            [lin.get_parameter('weight') for lin in layer.lins])
    else:
        raise TypeError(f"'{type(layer).__name__}' is not a Taylor layer. "
                        f"Pass one layer, such as 'model.convs[0]'")

    shifted = torch.as_tensor(eigenvalues, device=theta.device)
    shifted = shifted.to(torch.promote_types(shifted.dtype, theta.dtype))
    shifted = shifted.reshape(*shifted.shape,
                              *[1] * (theta.dim() - 1)) + layer.alpha
    response = torch.zeros_like(shifted)
    for coefficient in theta.flip(0):
        response = response * shifted + coefficient
    return response
