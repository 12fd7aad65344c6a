from typing import Any

import torch
from torch.nn import Parameter
from torch_geometric.nn import GCNConv

from ..linear import make_linear
from .base import TaylorLayer
from .from_gcn import from_gcn


class TaylorConv(TaylorLayer):
    r"""The Type-1 layer of "From Spectrum Wavelet to Vertex Propagation:
    Graph Convolutional Networks Based on Taylor Approximation" (Eq. 20):

    .. math::
        \mathbf{X}' = (\mathbf{P} + \alpha \mathbf{I}) \mathbf{X}
        \mathbf{\Theta} + \mathbf{b}

    It takes the arguments of :class:`~torch_geometric.nn.conv.GCNConv`, and
    equals it at :math:`\alpha = 0`. :class:`TaylorLayer` describes
    :obj:`improved`, :obj:`cached`, :obj:`add_self_loops` and :obj:`normalize`.

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        out_channels: The size of each output.
        bias: If :obj:`False`, the layer has no bias.
        alpha: The initial :math:`\alpha`.
        train_alpha: If :obj:`False`, :math:`\alpha` stays fixed.
        **kwargs: The options of :class:`TaylorLayer`.

    Shapes:
        - **input:** features :math:`(*, N, F_{in})`, edges :math:`(2, E)` or
          a sparse matrix :math:`(N, N)`, weights :math:`(E)` *(optional)*
        - **output:** features :math:`(*, N, F_{out})`
    """
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        alpha: float = 0.0,
        train_alpha: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, improved=improved, cached=cached,
                         add_self_loops=add_self_loops, normalize=normalize,
                         **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin = make_linear(in_channels, out_channels)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.register_shift('alpha', alpha, train_alpha)
        self.reset_parameters()

    @classmethod
    def from_gcn(cls, conv: GCNConv, **kwargs: Any) -> 'TaylorConv':
        """Returns a layer with a copy of the weights, and the same outputs.

        Unlike a new layer, it keeps how ``GCNConv`` treats existing self
        loops and ``improved``, and so does its checkpoint. It never serves a
        cached graph in place of the one that it is called with.

        Args:
            conv: The layer to convert.
            **kwargs: :obj:`train_alpha` and :obj:`shift_scale`. By default,
                ``alpha`` is frozen if the weight of :obj:`conv` is.
        """
        return from_gcn(cls, conv, False, **kwargs)
