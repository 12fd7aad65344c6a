import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor
from tqdm import tqdm

from ...matrices.checks import check_count
from ...matrices.degree import (
    check_degree,
    given_degree,
    graph_degrees,
    log_degree,
)
from ...matrices.entries import read_graph
from ...signals import working_dtype
from ..conv import FullTaylorConv
from ..dropout import Dropout, WordDropout
from ..linear import SparseInputLinear, check_in_channels
from .base import LAYER_OPTIONS, ScaledModel
from .feature_scale import FeatureScale
from .inference import Batches, Device, convolve, read_loader

NORMS = {'batch_norm': torch.nn.BatchNorm1d, 'layer_norm': torch.nn.LayerNorm}


class Norm(torch.nn.Module):
    """Normalises ``[*, nodes, channels]``; in evaluation, each row alone."""
    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        if name not in NORMS:
            raise ValueError(f"Unknown norm {name!r}. Choose one of "
                             f"{', '.join(NORMS)}")
        self.module = NORMS[name](channels)

    def reset_parameters(self) -> None:
        self.module.reset_parameters()

    def forward(self, h: Tensor) -> Tensor:
        return self.module(h.flatten(0, -2)).view_as(h)


class ResidualBlock(torch.nn.Module):
    def __init__(self, channels: int, norm: str, dropout: float,
                 **kwargs: Any) -> None:
        super().__init__()
        self.norm = Norm(norm, channels)
        self.conv = FullTaylorConv(channels, channels, K=1, train_alpha=False,
                                   **kwargs)
        self.act = torch.nn.GELU()
        self.dropout = Dropout(dropout)
        self.lin = Linear(channels, channels)

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()
        self.conv.reset_parameters()
        torch.nn.init.zeros_(self.lin.weight)
        torch.nn.init.zeros_(self.lin.bias)

    def forward(self, h: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None) -> Tensor:
        return self.update(h, self.conv(self.norm(h), edge_index, edge_weight))

    def update(self, h: Tensor, convolved: Tensor) -> Tensor:
        return h + self.lin(self.dropout(self.act(convolved)))


class DeepTaylorNet(ScaledModel):
    r"""A residual stack of first-order Type-4 layers, for graphs with many
    labels. It returns logits, or numbers:

    .. math::
        \mathbf{H}_0 &= s(\mathbf{X}) \mathbf{W} + \log(1 + \mathbf{d}) \,
        \mathbf{u}^{\top} + \mathbf{b}

        \mathbf{Z}_l &= \mathrm{Norm}(\mathbf{H}_l)

        \mathbf{H}_{l+1} &= \mathbf{H}_l + \mathrm{Linear} \bigl(
        \mathrm{GELU}(\mathbf{Z}_l \mathbf{\Theta}_{l,0} + \mathbf{P}
        \mathbf{Z}_l \mathbf{\Theta}_{l,1} + \mathbf{b}_l) \bigr)

        \mathbf{X}' &= \mathrm{Linear}(\mathbf{Z}_L)

    The map :math:`s` is that of :class:`TaylorNet`, and :math:`\mathbf{d}`
    holds the nodes' degrees. Each block starts as the identity.

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        hidden_channels: The width of the blocks. The benchmarks use 32.
        out_channels: The size of each output.
        num_layers: The number of blocks :math:`L`.
        norm: :obj:`"batch_norm"`, or :obj:`"layer_norm"`, which takes no
            statistics over the nodes of a batch.
        dropout: The dropout probability after each GELU.
        input_dropout: The dropout probability of the features. By default,
            from 50 features up, it is 0.5 in the columns that at most a tenth
            of the nodes have, such as words. It is 0 in all others.
        **kwargs: :obj:`matrix`, :obj:`normalize`, :obj:`cached` and
            :obj:`flow`, as in :class:`TaylorLayer`. The default matrix is
            :obj:`"random_walk"`.

    Attributes:
        num_hops (int): How many hops a sampler has to supply.

    Shapes:
        - **input:** as for :class:`TaylorConv`, and :obj:`degree` :math:`(N)`,
          by default the row sums of :math:`\mathbf{A}`. A sample has other
          degrees, so pass it those of the whole graph. With
          :obj:`normalize=False` it is required: pass :obj:`data.degree`.
        - **output:** :math:`(*, N, F_{out})`
    """
    __jit_unused_properties__ = ['num_hops']  # noqa: RUF012

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 12,
        norm: str = 'batch_norm',
        dropout: float = 0.3,
        input_dropout: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if unknown := kwargs.keys() - LAYER_OPTIONS:
            raise TypeError(f"DeepTaylorNet has no option {sorted(unknown)}")
        if kwargs.get('normalize', True):
            kwargs.setdefault('matrix', 'random_walk')
        check_in_channels(in_channels)
        if check_count('hidden_channels', hidden_channels) < 2:
            raise ValueError("'hidden_channels' must be at least 2, as a "
                             "layer norm erases a single channel")
        if check_count('num_layers', num_layers) == 0:
            raise ValueError("'num_layers' must be at least 1")
        self.in_channels = in_channels
        self.hidden_channels = hidden_channels
        self.out_channels = check_count('out_channels', out_channels)
        self.num_layers = num_layers

        self.feature_scale = FeatureScale(in_channels)
        self.input_dropout = (WordDropout() if input_dropout is None else
                              Dropout(input_dropout))
        # Of a few features, a network can spare none.
        self._min_dropped_width = 50 if input_dropout is None else 0
        self.lin1 = SparseInputLinear(in_channels, hidden_channels, bias=False)
        self.degree_lin = Linear(1, hidden_channels)
        self.blocks: Any = torch.nn.ModuleList(
            ResidualBlock(hidden_channels, norm, dropout, **kwargs)
            for _ in range(num_layers))
        self.norm = Norm(norm, hidden_channels)
        self.lin2 = Linear(hidden_channels, out_channels)
        self.reset_parameters()

    @property
    def num_hops(self) -> int:
        return sum(block.conv.num_hops for block in self.blocks)

    def reset_parameters(self) -> None:
        """Resets all learnable parameters, and forgets the features' units."""
        for module in (self.feature_scale, self.lin1, *self.blocks, self.norm,
                       self.lin2):
            reset(module)
        # Small values let the features lead. From 0, the weight and the bias
        # would move alike, and a layer norm would erase the degree.
        for parameter in self.degree_lin.parameters():
            torch.nn.init.uniform_(parameter, -0.2, 0.2)

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None,
                degree: OptTensor = None) -> Tensor:
        conv = self.blocks[0].conv
        if degree is None and conv.normalize:
            conv.operator(x, edge_index, edge_weight)  # Checks the graph.
            degree = graph_degrees(x, -2, edge_index, edge_weight, conv.flow)
        h = self.embed(x, given_degree(degree))
        for block in self.blocks:
            h = block(h, edge_index, edge_weight)
        return self._read_out(h)

    def embed(self, x: Tensor, degree: Tensor) -> Tensor:
        r"""Returns :math:`\mathbf{H}_0`."""
        x, scale = self.feature_scale(x)
        check_degree(degree, x.size(-2))
        size = log_degree(degree.to(working_dtype(x))).to(x.dtype)
        if x.size(-1) >= self._min_dropped_width:
            x = self.input_dropout(x)
        return torch.addcmul(self.degree_lin(size.unsqueeze(-1)), scale,
                             self.lin1(x))

    @torch.jit.unused
    @torch.no_grad()
    def inference(
        self,
        loader: NodeLoader | Data,
        device: Device | None = None,
        embedding_device: Device = 'cpu',
        progress_bar: bool = False,
    ) -> Tensor:
        """Returns the exact output of every node, block by block.

        It takes these arguments as :meth:`TaylorGCN.inference` does, and keeps
        four hidden matrices on :obj:`embedding_device`.
        """
        data, size = read_loader(self, loader, embedding_device)
        batches = Batches(size, device or self.lin2.weight.device)
        h = self._embed_in_batches(data, batches)
        for block in tqdm(self.blocks, 'Inference', disable=not progress_bar):
            h = batches.apply(block.update, h, convolve(
                block.conv, batches.apply(block.norm, h), data, batches))
        return batches.apply(self._read_out, h)

    def _read_out(self, h: Tensor) -> Tensor:
        return self.lin2(self.norm(h))

    def _embed_in_batches(self, data: Data, batches: Batches) -> Tensor:
        x, graph = data.x, (data.graph, data.edge_weight)
        if (conv := self.blocks[0].conv).normalize:
            read_graph(*graph, x.size(0), working_dtype(x))  # Checks it.
            degree = graph_degrees(x, 0, *graph, conv.flow)
        else:
            check_degree(degree := given_degree(data.get('degree')), len(x))
        try:
            return batches.apply(self.embed, x, degree)
        except ValueError:  # A bad cell's row in its batch would mislead.
            copy.deepcopy(self.feature_scale).to(x.device)(x)
            raise

    def __repr__(self) -> str:
        return (f'{self.__class__.__name__}({self.in_channels}, '
                f'{self.hidden_channels}, {self.out_channels}, '
                f'num_layers={self.num_layers})')
