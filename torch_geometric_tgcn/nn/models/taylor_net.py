from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from ...matrices import NeighborMatrix
from ...matrices.checks import check_count
from ..computed import read_only
from ..conv.taylor_prop import TaylorProp, pagerank_theta
from ..dropout import Dropout
from ..linear import SparseInputLinear, check_in_channels
from .base import LAYER_OPTIONS, ScaledModel
from .feature_scale import FeatureScale

# Each filter's initial gain, and the scale of its steps. They were chosen on
# validation nodes, for Adam at 0.01 with a weight decay of 5e-4.
HIDDEN_GAIN, HIDDEN_STEP = 1.5, 1.5
OUTPUT_GAIN, OUTPUT_STEP = 0.25, 0.15

USE_RAW_THETA = ("'theta' is computed as 'theta_start + theta_scale * "
                 "raw_theta', so a write would be lost. Write to 'raw_theta' "
                 "or 'theta_start'")


class LearnedFilter(TaylorProp):
    """A :class:`TaylorProp` with ``theta = start + scale * raw_theta``.

    So its coefficients have their own step size under any optimiser, and
    weight decay draws them to the start and not to zero.
    """
    __jit_unused_properties__ = [  # noqa: RUF012
        *TaylorProp.__jit_unused_properties__, 'theta'
    ]

    full_precision = ('raw_theta', 'theta_start', 'theta_scale')

    theta_start: Tensor
    theta_scale: Tensor

    def __init__(self, start: Tensor, scale: float, **kwargs: Any) -> None:
        self._initial_theta_scale = float(scale)  # The base class resets.
        super().__init__(len(start) - 1, theta=start, train_alpha=False,
                         **kwargs)

    def register_theta(self, memory: Tensor, train: bool) -> None:
        self.register_buffer('theta_start', memory)
        self.register_buffer('theta_scale', memory.new_empty(()))
        self.raw_theta = Parameter(torch.empty_like(memory))

    def reset_theta(self) -> None:
        self.theta_start.copy_(self.raw_theta.new_tensor(self._initial_theta))
        self.theta_scale.fill_(self._initial_theta_scale)
        torch.nn.init.zeros_(self.raw_theta)

    def coefficients(self) -> Tensor:
        scale = self.theta_scale.clone()  # DDP rewrites buffers at each call.
        return torch.addcmul(self.theta_start, scale, self.raw_theta)

    @property
    def theta(self) -> Tensor:  # type: ignore[override]
        return read_only(self.coefficients(), USE_RAW_THETA)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == 'theta':
            raise AttributeError(USE_RAW_THETA)
        super().__setattr__(name, value)


class TaylorNet(ScaledModel):
    r"""A node classifier for graphs whose neighbours may or may not tend to
    share a class. It is an MLP with the general filter (Eq. 17) after each of
    its two layers, and returns logits:

    .. math::
        \mathbf{H} &= \mathrm{ELU} \Bigl( \sum_{k=0}^{1} \mathbf{P}^k
        s(\mathbf{X}) \mathbf{W}_1 \, \mathrm{diag}(\boldsymbol{\phi}_k)
        + \mathbf{b}_1 \Bigr)

        \mathbf{X}' &= \sum_{k=0}^{K} \theta_k \mathbf{P}^k
        (\mathbf{H} \mathbf{W}_2 + \mathbf{b}_2)

    Both filters start without the graph, and take in as much of it as the
    labels support. The map :math:`s` undoes each column's unit and offset,
    and clips wild cells. It is measured in training and then kept, as in batch
    normalisation. Features that are NaN or infinite are refused.

    The defaults suit Adam at 0.01 with a weight decay of 5e-4 on all
    parameters, as in :func:`~torch_geometric_tgcn.train.fit`.

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        hidden_channels: The size of the hidden layer. The benchmarks use 64.
        out_channels: The size of each output.
        K: The highest power of the second filter.
        dropout: The dropout probability of the hidden layer.
        input_dropout: The dropout probability of the input.
        teleport: The second filter starts as that of
            :class:`~torch_geometric.nn.conv.APPNP` with this probability. At
            1, that ignores the graph.
        theta_scale: The relative size of the filters' steps.
        **kwargs: :obj:`matrix`, :obj:`normalize`, :obj:`cached` and
            :obj:`flow`, as in :class:`TaylorLayer`. The default matrix is
            :class:`~torch_geometric_tgcn.transforms.NeighborMatrix`.

    Attributes:
        hidden_filter (TaylorProp): The first filter, one for each channel.
        output_filter (TaylorProp): The second filter. Each filter's
            :obj:`theta` is read-only.
        num_hops (int): How many hops a sampler has to supply.

    Shapes:
        As for :class:`TaylorConv`.
    """
    __jit_unused_properties__ = ['num_hops']  # noqa: RUF012

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        K: int = 16,
        *,
        dropout: float = 0.7,
        input_dropout: float = 0.5,
        teleport: float = 1.0,
        theta_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if not 0 <= teleport <= 1:
            raise ValueError(f"'teleport' must lie between 0 and 1 (got "
                             f"{teleport})")
        if not 0 <= theta_scale < float('inf'):
            raise ValueError(f"'theta_scale' must be non-negative and finite "
                             f"(got {theta_scale})")
        if unknown := kwargs.keys() - LAYER_OPTIONS:
            raise TypeError(f"TaylorNet has no option {sorted(unknown)}")
        if kwargs.get('normalize', True):
            kwargs.setdefault('matrix', NeighborMatrix())
        check_in_channels(in_channels)
        self.in_channels = in_channels
        self.hidden_channels = check_count('hidden_channels', hidden_channels)
        self.out_channels = check_count('out_channels', out_channels)
        self.K = check_count('K', K)

        self.feature_scale = FeatureScale(in_channels)
        self.input_dropout = Dropout(input_dropout)
        self.lin1 = SparseInputLinear(in_channels, hidden_channels, bias=False)
        identity = torch.eye(2, 1, device='cpu').expand(2, hidden_channels)
        self.hidden_filter = LearnedFilter(HIDDEN_GAIN * identity,
                                           HIDDEN_STEP * theta_scale, **kwargs)
        self.bias = Parameter(torch.zeros(hidden_channels))
        self.act = torch.nn.ELU()
        self.dropout = Dropout(dropout)
        self.lin2 = SparseInputLinear(hidden_channels, out_channels)
        self.output_filter = LearnedFilter(
            OUTPUT_GAIN * pagerank_theta(K, teleport),
            OUTPUT_STEP * theta_scale, **kwargs)

    @property
    def num_hops(self) -> int:
        return self.hidden_filter.num_hops + self.output_filter.num_hops

    def reset_parameters(self) -> None:
        """Resets all learnable parameters, and forgets the features' units."""
        for module in (self.feature_scale, self.lin1, self.hidden_filter,
                       self.lin2, self.output_filter):
            module.reset_parameters()
        torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None) -> Tensor:
        x, scale = self.feature_scale(x)
        x = self.lin1(self.input_dropout(x))
        x = self.hidden_filter(x, edge_index, edge_weight)
        x = self.act(torch.addcmul(self.bias, scale, x))
        x = self.lin2(self.dropout(x))
        return self.output_filter(x, edge_index, edge_weight)

    def __repr__(self) -> str:
        return (f'{self.__class__.__name__}({self.in_channels}, '
                f'{self.hidden_channels}, {self.out_channels}, K={self.K})')
