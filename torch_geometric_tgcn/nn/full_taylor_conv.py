from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from .base import TaylorLayer, add_bias, make_linear


class FullTaylorConv(TaylorLayer):
    r"""The Type-4 layer (Eq. 23), with a weight matrix for each power:

    .. math::
        \mathbf{X}' = \sum_{k=0}^{K} (\mathbf{P} + \alpha \mathbf{I})^k
        \mathbf{X} \mathbf{\Theta}_k + \mathbf{b}

    Beside free :math:`\mathbf{\Theta}_k`, :math:`\alpha` adds no new filter.
    It only reparametrises them, which changes how they train.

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
        self.lins = torch.nn.ModuleList(
            make_linear(in_channels, out_channels) for _ in range(K + 1))
        self.register_bias(out_channels, bias)
        self.register_shift('alpha', alpha, train_alpha)
        self.reset_parameters()

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None) -> Tensor:
        P = self.operator(x, edge_index, edge_weight)
        alpha = self.shift(x)
        if self.hops_first(P, x, self.out_channels):
            power, out = x, self.lins[0](x)
            for k, lin in enumerate(self.lins):
                if k > 0:
                    power = self.hop(P, power, alpha)
                    out = out + lin(power)
        else:  # Horner's rule.
            terms = [lin(x) for lin in self.lins]
            out = terms.pop()
            while len(terms) > 0:
                out = self.hop(P, out, alpha, add=terms.pop())
        return self.finish(add_bias(out, self.bias), x, self.bias)

    def weigh(self, k: int, x: Tensor) -> Tensor:
        return self.lins[k](x)

    def __repr__(self) -> str:
        return self.describe(self.in_channels, self.out_channels,
                             f'K={self.K}')
