from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..linear import make_linear
from .base import TaylorLayer


class SharedTaylorConv(TaylorLayer):
    r"""The Type-3 layer (Eq. 22), whose powers share one weight matrix:

    .. math::
        \mathbf{X}' = \sum_{k=0}^{K} (\mathbf{P} + \alpha \mathbf{I})^k
        \mathbf{X} \mathbf{\Theta} + \mathbf{b}

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        out_channels: The size of each output.
        K: The highest power.
        bias: If :obj:`False`, the layer has no bias.
        alpha: The initial :math:`\alpha`.
        train_alpha: If :obj:`False`, :math:`\alpha` stays fixed.
        **kwargs: The options of :class:`TaylorLayer`.

    Shapes:
        As for :class:`TaylorConv`.
    """
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 2,
        *,
        bias: bool = True,
        alpha: float = 0.0,
        train_alpha: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(K, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.K = self.order
        self.lin = make_linear(in_channels, out_channels)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.register_shift('alpha', alpha, train_alpha)
        self.reset_parameters()

    def coefficients(self) -> Tensor:
        return self.raw_alpha.new_ones(self.K + 1)
