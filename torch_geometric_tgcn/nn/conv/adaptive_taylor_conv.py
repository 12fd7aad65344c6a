from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from ...matrices.degree import (
    check_degree,
    given_degree,
    graph_degrees,
    log_degree,
)
from ...signals import along_nodes, working_dtype
from ..linear import make_linear
from .base import TaylorLayer
from .shift import scaled

GATE_CHANNELS = 8


class ShiftGate(torch.nn.Module):
    """A small, bounded function of a node's features and degree."""
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.lin = make_linear(in_channels, GATE_CHANNELS)
        self.degree_weight = Parameter(torch.empty(GATE_CHANNELS))
        self.bias = Parameter(torch.empty(GATE_CHANNELS))
        self.out_weight = Parameter(torch.empty(GATE_CHANNELS))

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        torch.nn.init.uniform_(self.degree_weight, -0.5, 0.5)
        torch.nn.init.zeros_(self.bias)
        torch.nn.init.zeros_(self.out_weight)

    def forward(self, x: Tensor, degree: Tensor) -> Tensor:
        size = log_degree(degree)
        hidden = self.lin(x) + size * self.degree_weight + self.bias
        return (hidden.tanh() * self.out_weight).mean(dim=-1, keepdim=True)


class AdaptiveTaylorConv(TaylorLayer):
    r"""The Type-2 layer (Eq. 21) for graphs that training never saw:

    .. math::
        \mathbf{X}' = (\mathbf{P} + \mathrm{diag}(\boldsymbol{\beta}))
        \mathbf{X} \mathbf{\Theta} + \mathbf{b}, \qquad
        \beta_i = \beta + s \, \mathbf{v}^{\top} \tanh(\mathbf{W} \mathbf{x}_i
        + \mathbf{u} \log(1 + d_i) + \mathbf{c}) / 8

    Here :math:`d_i` is the node's degree and :math:`s` is :obj:`shift_scale`.
    The 8 values of :math:`\mathbf{v}` start at zero. The attribute :obj:`beta`
    is the common part :math:`\beta`, and :meth:`node_shifts` gives each
    :math:`\beta_i`.

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        out_channels: The size of each output.
        bias: If :obj:`False`, the layer has no bias.
        beta: The initial value of every :math:`\beta_i`.
        train_beta: If :obj:`False`, they stay at that value.
        **kwargs: The options of :class:`TaylorLayer`.

    Shapes:
        - **input:** as for :class:`TaylorConv`, and :obj:`degree` :math:`(N)`,
          by default the row sums of :math:`\mathbf{A}`. With
          :obj:`normalize=False` it is required: pass :obj:`data.degree`.
        - **output:** features :math:`(*, N, F_{out})`
    """
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        bias: bool = True,
        beta: float = 0.0,
        train_beta: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin = make_linear(in_channels, out_channels)
        self.gate = ShiftGate(in_channels) if train_beta else None
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.register_shift('beta', beta, train_beta)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.gate is not None:
            self.gate.reset_parameters()

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None,
                degree: OptTensor = None) -> Tensor:
        P = self.operator(x, edge_index, edge_weight)
        if degree is None and self.normalize:
            degree = graph_degrees(x, self.node_dim, edge_index, edge_weight,
                                   self.flow)
        return self.convolve(P.shifted(self.shift(x, degree=degree)), x)

    def shift(self, x: Tensor, n_id: OptTensor = None,
              degree: OptTensor = None) -> Tensor:
        return self.node_shifts(x, given_degree(degree)).unsqueeze(-1)

    def node_shifts(self, x: Tensor, degree: Tensor) -> Tensor:
        r"""Returns each node's :math:`\beta_i`, in the shape :math:`(*, N)`.
        """
        if x.is_complex():
            raise ValueError("The shifts are a function of real features. "
                             "Pass 'torch.view_as_real(x).flatten(-2)'")
        check_degree(degree, x.size(self.node_dim))
        degree = along_nodes(degree.to(working_dtype(x)), x, self.node_dim)
        raw = self.raw_beta + torch.zeros_like(degree)
        if self.gate is not None:
            raw = raw + self.gate(x, degree)
        return scaled(self.shift_scale, raw.squeeze(-1))
