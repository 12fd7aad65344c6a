from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from ...matrices.checks import check_count
from ..linear import make_linear
from .base import TaylorLayer


class NodeTaylorConv(TaylorLayer):
    r"""The Type-2 layer (Eq. 21), with one shift for each node of one graph:

    .. math::
        \mathbf{X}' = (\mathbf{P} + \mathrm{diag}(\boldsymbol{\beta}))
        \mathbf{X} \mathbf{\Theta} + \mathbf{b}

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        out_channels: The size of each output.
        num_nodes: The number of nodes in the whole graph.
        bias: If :obj:`False`, the layer has no bias.
        beta: The initial :math:`\beta`: one value, or :obj:`num_nodes`.
        train_beta: If :obj:`False`, :math:`\beta` stays fixed.
        **kwargs: The options of :class:`TaylorLayer`.

    Shapes:
        - **input:** as for :class:`TaylorConv`, and :obj:`n_id` :math:`(N)`
          *(optional)*, the ids in the whole graph of the rows of :obj:`x`
        - **output:** features :math:`(*, N, F_{out})`
    """
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_nodes: int,
        *,
        bias: bool = True,
        beta: float | Tensor = 0.0,
        train_beta: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.num_nodes = check_count('num_nodes', num_nodes)
        self.lin = make_linear(in_channels, out_channels)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.register_shift('beta', beta, train_beta, num_nodes)
        self.reset_parameters()

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None,
                n_id: OptTensor = None) -> Tensor:
        P = self.operator(x, edge_index, edge_weight)
        return self.convolve(P.shifted(self.shift(x, n_id)), x)
