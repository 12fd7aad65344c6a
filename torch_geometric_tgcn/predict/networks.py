"""The networks of the mixture. Saved files hold their names and options."""
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import draws
from ..features.tensor import DEVICES
from ..nn import (
    DeepTaylorNet,
    Dropout,
    SparseInputLinear,
    TaylorNet,
    TaylorProp,
)
from ..nn.dropout import WordDropout
from .graph import Edges, Graph
from .labels import label_sums


class Inputs(NamedTuple):
    """A graph as the networks take it."""
    x: Tensor
    edges: Edges
    degree: Tensor
    one_way: tuple[Edges, ...]  # As given and reversed, if those differ.
    one_way_degrees: Tensor

    @staticmethod
    def of(x: Tensor, graph: Graph, device: torch.device) -> 'Inputs':
        given = graph.given
        if device.type not in DEVICES:  # Such as MPS, which has no CSR.
            x = x.to_dense()
        one_way = (given, given.T) if graph.is_directed else ()
        edges, *others = (Edges.of(matrix, graph.is_weighted).to(device)
                          for matrix in (graph.both_ways, *one_way))
        return Inputs(x.to(device), edges,
                      torch.from_numpy(graph.degrees()).float().to(device),
                      tuple(others), one_way_degrees(given).to(device))


def one_way_degrees(given: csr_array) -> Tensor:
    """The logarithms of each node's numbers of edges in and out, the size of
    their weights, and whether it takes more weight than it sends."""
    unit = given.data.mean() if given.nnz else 1
    edges_in, edges_out, taken, sent = torch.from_numpy(np.stack([
        np.diff(given.indptr),
        np.bincount(given.indices, minlength=given.shape[0]),
        given.sum(axis=1) / unit, given.sum(axis=0) / unit])).float().log1p()
    # A network is slow to find a small difference of two large inputs.
    balance = 2 * torch.tanh(4 * (taken - sent))
    return torch.stack([edges_in, edges_out, taken + sent, balance], dim=1)


class Prepared(torch.nn.Module):
    """Stands in for a model's own scale, as the features have theirs."""
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, torch.ones((), dtype=x.dtype, device=x.device)


class DropoutBesideNumbers(WordDropout):
    """Spares only the columns that hold a table's ``numbers``."""
    is_number: Tensor

    def __init__(self, p: float, width: int, numbers: list[int]) -> None:
        super().__init__(p)
        self.register_buffer('is_number', torch.isin(
            torch.arange(width), torch.tensor(numbers)), persistent=False)

    def spared(self, x: Tensor) -> Tensor:
        return self.is_number


class Filtered(TaylorNet):
    """``TaylorNet``, with an activation that is far faster on a CPU."""
    def __init__(self, in_channels: int, hidden_channels: int,
                 out_channels: int, input_dropout: float) -> None:
        super().__init__(in_channels, hidden_channels, out_channels, K=16,
                         dropout=0.7, input_dropout=input_dropout, cached=True)
        self.feature_scale: Any = Prepared()
        self.act: Any = torch.nn.GELU()

    def forward(  # type: ignore[override]
            self, x: Tensor, edge_index: Tensor, inputs: Inputs) -> Tensor:
        return super().forward(x, edge_index, inputs.edges.weight)


class Smoothed(torch.nn.Module):
    """An MLP whose logits are dropped node by node, and then averaged over
    the first powers of the graph. It suits the consistency loss."""
    def __init__(self, in_channels: int, hidden_channels: int,
                 out_channels: int, input_dropout: float) -> None:
        super().__init__()
        self.input_dropout, self.dropout = Dropout(input_dropout), Dropout(0.5)
        self.lin1 = SparseInputLinear(in_channels, hidden_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(hidden_channels))
        self.lin2 = SparseInputLinear(hidden_channels, out_channels)
        self.filter = _fixed_filter([1 / 9] * 9, 'gcn')

    def forward(self, x: Tensor, edge_index: Tensor, inputs: Inputs) -> Tensor:
        h = torch.add(self.bias, self.lin1(self.input_dropout(x)), alpha=0.5)
        out = self.lin2(self.dropout(h.relu()))
        out = out * self.dropout(out.new_ones(len(out), 1))
        return self.filter(out, edge_index, inputs.edges.weight)


class LabelInput(torch.nn.Module):
    """Embeds the known labels. In files before version 3, it also embeds their
    means at some ``hops``."""
    def __init__(self, num_outputs: int, channels: int, hops: list[int],
                 are_classes: bool) -> None:
        super().__init__()
        self.num_outputs = num_outputs
        # A walk of several steps may rest, so that it ends at any distance.
        self.filters = torch.nn.ModuleList(
            _fixed_filter([0] + [1 / count] * count, 'random_walk')
            for count in hops)
        width = num_outputs + (1 if are_classes else num_outputs)
        self.lin = SparseInputLinear(width * (len(hops) + 1), channels,
                                     bias=False)

    def forward(self, y: Tensor, edges: Edges) -> Tensor:
        h = label_sums(y, self.num_outputs)
        parts = [h]
        for step in self.filters:
            h = step(h, *edges)
            total, known = h.tensor_split([self.num_outputs], dim=1)
            parts += [total / (known + 1e-3), known]
        return self.lin(torch.cat(parts, dim=1))


class Residual(DeepTaylorNet):
    """``DeepTaylorNet``, which may also read labels and directions.

    With directions, its blocks take the incoming edges, the outgoing ones and
    all of them in turn.
    """
    def __init__(self, in_channels: int, hidden_channels: int,
                 out_channels: int, input_dropout: float, num_layers: int,
                 dropout: float, is_directed: bool = False,
                 is_weighted: bool = False, **label_options: Any) -> None:
        super().__init__(in_channels, hidden_channels, out_channels,
                         num_layers=num_layers, dropout=dropout,
                         input_dropout=input_dropout, cached=True)
        self.feature_scale: Any = Prepared()
        self.labels = LabelInput(out_channels, hidden_channels,
                                 **label_options) if label_options else None
        self.directions = torch.nn.Linear(
            4 if is_weighted else 2, hidden_channels,
            bias=False) if is_directed else None

    def forward(  # type: ignore[override]
            self, x: Tensor, edge_index: Tensor, inputs: Inputs,
            y: OptTensor = None) -> Tensor:
        h, turns = self.embed(x, inputs.degree), [inputs.edges]
        if self.labels is not None:
            h = h + self.labels(y, inputs.edges)
        if self.directions is not None:
            degrees = inputs.one_way_degrees[:, :self.directions.in_features]
            h = h + 0.3 * self.directions(degrees)
            turns = [*inputs.one_way, inputs.edges]
        for i, block in enumerate(self.blocks):
            h = block(h, *turns[i % len(turns)])
        return self._read_out(h)


def _fixed_filter(theta: list[float], matrix: str) -> TaylorProp:
    return TaylorProp(len(theta) - 1, theta=theta, matrix=matrix,
                      train_theta=False, train_alpha=False, cached=True)


NETWORKS = {'filtered': Filtered, 'smoothed': Smoothed, 'residual': Residual}


def build(network: str, options: dict[str, Any],
          device: torch.device) -> torch.nn.Module:
    options = dict(options)
    numbers = options.pop('numbers', None)
    with device, draws.SeededWeights():
        model = NETWORKS[network](**options).float()
        if numbers:
            model.input_dropout = DropoutBesideNumbers(
                options['input_dropout'], options['in_channels'], numbers)
    return model


@torch.no_grad()
def outputs(network: torch.nn.Module, state: dict[str, Tensor], inputs: Inputs,
            y: OptTensor) -> Tensor:
    """The network's logits with these weights, on the CPU."""
    network.load_state_dict(state)
    labels = {} if y is None else {'y': y.to(inputs.x.device)}
    return network.eval()(inputs.x, inputs.edges.index, inputs, **labels).cpu()
