from typing import Any

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from .base import TaylorLayer, add_bias, make_linear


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
        self.register_bias(out_channels, bias)
        self.register_shift('alpha', alpha, train_alpha)
        self.reset_parameters()

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None) -> Tensor:
        P = self.operator(x, edge_index, edge_weight)
        alpha = self.shift(x)
        ones = alpha.new_ones(self.K + 1)
        if self.hops_first(P, x, self.out_channels):
            out = self.lin(self.power_series(P, x, alpha, ones))
        else:
            out = self.power_series(P, self.lin(x), alpha, ones)
        return self.finish(add_bias(out, self.bias), x, self.bias)

    def weigh(self, k: int, x: Tensor) -> Tensor:
        return self.lin(x)

    def weigh_all(self, powers: list[Tensor]) -> Tensor:
        return self.lin(sum(powers))

    def __repr__(self) -> str:
        return self.describe(self.in_channels, self.out_channels,
                             f'K={self.K}')
