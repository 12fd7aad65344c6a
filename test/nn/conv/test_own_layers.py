"""Layers that users state over ``TaylorLayer``."""
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import Linear

from reference import assert_near, awkward_graph, dense_matrix
from torch_geometric_tgcn import TaylorGCN, TaylorProp, spectral
from torch_geometric_tgcn.nn import TaylorLayer
from torch_geometric_tgcn.transforms import Powers


class Own(TaylorLayer):
    def __init__(self, in_channels, out_channels, parts, shift='alpha', K=2):
        super().__init__(K)
        if 'lin' in parts:
            self.lin = Linear(in_channels, out_channels, bias=False)
        if 'lins' in parts:
            self.lins = torch.nn.ModuleList(
                Linear(in_channels, out_channels, bias=False) for _ in '012')
        shape = (3, out_channels) if 'channels' in parts else (3, )
        self.gains = (torch.nn.Parameter(torch.randn(shape))
                      if 'theta' in parts else None)
        self.bias = torch.nn.Parameter(torch.empty(out_channels))
        if shift:
            self.register_shift(shift, 0.3)
        self.reset_parameters()

    def coefficients(self) -> torch.Tensor | None:
        return self.gains


def by_formula(layer, S, x):
    out = 0
    for k in range(3):
        lin = layer.lins[k] if hasattr(layer, 'lins') else getattr(
            layer, 'lin', torch.nn.Identity())
        gain = float(k == 2 or hasattr(layer, 'lins'))
        gain = gain if layer.gains is None else layer.gains[k]
        out = out + gain * (S.float().matrix_power(k) @ lin(x))
    return out


@pytest.mark.parametrize('width', [2, 5])
@pytest.mark.parametrize('parts', [
    'lin', 'lins', 'theta', 'theta lin', 'theta lins', 'theta channels',
    'theta channels lin', 'theta channels lins'])
def test_every_reader_follows_the_statement(parts, width):
    x, edge_index, weight = inputs = awkward_graph()
    model = TaylorGCN(3, width if 'lin' in parts else 3, 1, conv=Own,
                      parts=parts.split()).eval()
    layer = model.convs[0]
    layer.bias.data.normal_()
    S = dense_matrix('gcn', edge_index, weight, 6) + 0.3 * torch.eye(6)
    data = Data(x=x, edge_index=edge_index, edge_weight=weight)
    for out in (layer(*inputs), model.inference(data),
                torch.jit.script(layer)(*inputs),
                torch.vmap(lambda x: layer(x, *inputs[1:]))(x[None])[0],
                layer.forward_precomputed(Powers.compute(data, 2))):
        assert_near(out, by_formula(layer, S, x) + layer.bias)

    gain, = spectral.frequency_response(layer, torch.tensor([0.5]))
    row = x[:1] @ gain.T if 'lins' in parts else gain * getattr(
        layer, 'lin', torch.nn.Identity())(x[:1])
    assert_near(row, by_formula(layer, torch.tensor([[0.8]]), x[:1]))


@pytest.mark.parametrize('options, message', [
    ({'parts': ['lin', 'lins']}, 'either'), ({'K': 1}, 'K . 1 = 2'),
    ({'shift': None}, 'register_shift'), ({'shift': 'gamma'}, 'alpha')])
def test_an_unclear_statement_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Own(3, 4, **{'parts': ['lins'], **options})


@pytest.mark.parametrize('parts, message', [
    ({'lins': [Linear(3, 3)] * 2}, 'ModuleList'),
    ({'in_channels': 3, 'out_channels': 4}, 'no weights'),
    ({'theta': torch.ones(2)}, 'ignore'), ({'num_nodes': 6}, 'n_id'),
    ({'coefficients': lambda: [1, 2]}, 'real tensor'),
    ({'coefficients': lambda: torch.ones(2) * 1j}, 'real tensor'),
    ({'coefficients': lambda: torch.ones(3)}, 'K . 1 = 2'),
    ({'K': 2}, 'fixed')])
def test_a_newcomers_mistake_is_named(parts, message):
    layer = TaylorLayer(1)
    layer.register_shift('beta' if 'num_nodes' in parts else 'alpha',
                         num_nodes=parts.get('num_nodes'))
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        for name, part in parts.items():
            setattr(layer, name, part)
        layer.reset_parameters()
        layer(*awkward_graph())


def test_a_shift_from_all_rows_is_not_taken_from_some():
    class Spread(Own):
        def shift(self, x, n_id=None, degree=None):
            return x.std().view(1)

    x, edge_index, _ = awkward_graph()
    powers = Powers.compute(Data(x=x, edge_index=edge_index), 2)
    with pytest.raises(ValueError, match='replaces a step'):
        Spread(3, 4, ['lin']).forward_precomputed(powers, [0, 1])


def test_hooked_weights_have_no_response():
    layer = Own(3, 4, ['lins'])
    layer.lins[1].register_forward_hook(lambda _, __, out: 0 * out)
    with pytest.raises(ValueError, match='unknown'):
        spectral.frequency_response(layer, torch.zeros(1))


def test_a_subclass_may_name_its_width_and_skip_the_shift():
    class Unshifted(TaylorProp):
        def forward(self, x, edge_index, edge_weight):
            return self.convolve(self.operator(x, edge_index, edge_weight), x)

    layer = Unshifted(1, theta=[1, 2], matrix='pagerank')
    layer.in_channels = 7
    x, edge_index, weight = awkward_graph()
    P = dense_matrix('pagerank', edge_index, weight.requires_grad_(), 6)
    assert_near(*(torch.autograd.grad(out.sum(), weight)[0] for out in (
        layer(x, edge_index, weight), x + 2 * P.float() @ x)), 1e-4)
    assert (layer.in_channels, layer.out_channels) == (7, 3)
