"""Changes to a new ``TaylorNet``, each of one thing, for the ablation."""
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import ELU, Linear, Module, Parameter, Sequential
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from torch_geometric_tgcn import AdaptiveTaylorConv, FullTaylorConv, TaylorNet
from torch_geometric_tgcn.nn import Dropout

Edit = Callable[[TaylorNet, Data], None]


class Step(Module):
    """A function in a module's place. Its ``parts`` train with the model."""
    def __init__(self, function: Callable[..., Tensor],
                 *parts: Module) -> None:
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(parts)

    def forward(self, *inputs: object) -> Tensor:
        return self.function(*inputs)


def no_hidden_filter(model: TaylorNet, data: Data) -> None:
    model.hidden_filter.requires_grad_(False)


def no_feature_scale(model: TaylorNet, data: Data) -> None:
    model.feature_scale = Step(lambda x: (x, torch.ones((), device=x.device)))


def relu(model: TaylorNet, data: Data) -> None:
    model.act = torch.nn.ReLU()


def filter_for_each_class(model: TaylorNet, data: Data) -> None:
    layer = model.output_filter
    layer.theta_start = layer.theta_start[:, None].repeat(
        1, model.out_channels)
    layer.raw_theta = Parameter(torch.zeros_like(layer.theta_start))


def chebyshev_basis(model: TaylorNet, data: Data) -> None:
    """Learns Chebyshev coefficients, and converts them to Taylor's."""
    basis = np.zeros((model.K + 1, model.K + 1), np.float32)
    for k, unit in enumerate(np.eye(model.K + 1)):
        basis[:k + 1, k] = np.polynomial.chebyshev.cheb2poly(unit)
    layer, to_taylor = model.output_filter, torch.from_numpy(basis)

    def apply(*inputs: object) -> Tensor:
        raw = to_taylor.to(layer.raw_theta) @ layer.raw_theta
        return torch.func.functional_call(layer, {'raw_theta': raw}, inputs)

    model.output_filter = Step(apply, layer)


def dropout_before_filter(model: TaylorNet, data: Data) -> None:
    model.lin2 = Sequential(model.lin2, Dropout(0.5))


def layer_norm(model: TaylorNet, data: Data) -> None:
    model.act = Sequential(torch.nn.LayerNorm(model.hidden_channels), ELU())


def residual_block(model: TaylorNet, data: Data) -> None:
    width = model.hidden_channels
    conv = FullTaylorConv(width, width, 1, matrix=model.output_filter.matrix)
    rest = Sequential(ELU(), Dropout(0.5), Linear(width, width, bias=False))
    torch.nn.init.zeros_(rest[-1].weight)
    model.act = Sequential(ELU(), Step(
        lambda x: x + rest(conv(x, data.edge_index)), conv, rest))


def adaptive_beta(model: TaylorNet, data: Data) -> None:
    """Adds a first-order term with a shift for each node to the logits."""
    lin = model.lin2
    conv = AdaptiveTaylorConv(model.hidden_channels, model.out_channels,
                              matrix=model.output_filter.matrix, bias=False)
    torch.nn.init.zeros_(conv.lin.weight)
    model.lin2 = Step(lambda x: lin(x) + conv(x, data.edge_index), lin, conv)


def both_directions(model: TaylorNet, data: Data) -> None:
    """Adds a term for each direction to the filters of the undirected graph.
    """
    edges = (data.edge_index, data.edge_index.flip(0))
    data.edge_index = to_undirected(data.edge_index, num_nodes=data.num_nodes)
    layer = model.hidden_filter
    sides = [type(layer)(torch.zeros_like(layer.theta_start),
                         float(layer.theta_scale), matrix=layer.matrix)
             for _ in edges]
    model.hidden_filter = Step(
        lambda x, *graph: layer(x, *graph) + sum(
            side(x, own.to(x.device))
            for side, own in zip(sides, edges, strict=True)), layer, *sides)


EDITS: dict[str, Edit] = {
    edit.__name__: edit
    for edit in (no_hidden_filter, no_feature_scale, relu,
                 filter_for_each_class, chebyshev_basis, dropout_before_filter,
                 layer_norm, residual_block, adaptive_beta, both_directions)
}
