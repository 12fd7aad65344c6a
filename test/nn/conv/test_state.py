import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

import torch_geometric_tgcn as tgcn
from reference import assert_near, awkward_graph, expected, make_layer


def shift_of(layer):
    return layer.beta if hasattr(layer, 'beta') else layer.alpha


def test_reference_checkpoint(kind):
    saved = torch.load(
        Path(__file__).parents[2] / 'checkpoints' / f'{kind}.pt')
    layer = make_layer(kind)  # The file brings its own `shift_scale`.
    layer.load_state_dict(saved['state_dict'])
    assert layer.shift_scale == 0.25
    assert_near(layer(*saved['inputs']), saved['output'])


@pytest.mark.parametrize('scale', [0.1, 1.0])
def test_shift_is_a_scaled_parameter(scale):
    layer = tgcn.TaylorConv(3, 4, alpha=0.3, shift_scale=scale)
    assert layer.alpha.item() == pytest.approx(0.3)
    assert layer.raw_alpha.item() == pytest.approx(0.3 / scale)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.01)
    layer(*awkward_graph()).sum().backward()
    optimizer.step()
    assert abs(layer.alpha.item() - 0.3) == pytest.approx(0.01 * scale, 1e-3)


def test_set_shift(kind):
    layer = make_layer(kind).double()
    layer.set_shift(-0.6)
    assert_near(shift_of(layer), torch.full_like(shift_of(layer), -0.6), 1e-15)
    for name in ('alpha', 'beta'):
        with pytest.raises(AttributeError, match='set_shift'):
            setattr(layer, name, torch.nn.Parameter(torch.zeros(1)))
    for value in (torch.zeros(5), float('nan')):
        with pytest.raises(ValueError, match='shape|finite'):
            layer.set_shift(value)
    assert shift_of(layer).flatten()[0].item() == pytest.approx(-0.6)


def test_fixed_shift_is_no_parameter(kind):
    name = 'beta' if kind in ('type2', 'adaptive', 'node_prop') else 'alpha'
    layer = make_layer(kind, **{name: 0.4, f'train_{name}': False})
    assert not any('raw_' in key or 'gate' in key
                   for key, _ in layer.named_parameters())
    assert f'raw_{name}' in layer.state_dict()
    assert shift_of(layer).mean().item() == pytest.approx(0.4)


def test_reset_parameters(kind):
    layer = make_layer(kind)
    changed = copy.deepcopy(layer.state_dict())
    layer.reset_parameters()
    assert not shift_of(layer).any()
    assert not any(torch.equal(value, changed[key])
                   for key, value in layer.named_parameters())


def test_reset_restores_the_given_beta():
    beta = torch.randn(6)
    layer, wanted = tgcn.NodeTaylorConv(3, 4, 6, beta=beta), beta.clone()
    beta.zero_()
    layer.set_shift(1.0)
    layer.reset_parameters()
    assert_near(layer.beta, wanted)


def test_repr():
    assert repr(tgcn.TaylorConv(16, 32)) == 'TaylorConv(16, 32)'
    assert repr(tgcn.NodeTaylorConv(1, 2, 3, normalize=False)) == (
        'NodeTaylorConv(1, 2, num_nodes=3, normalize=False)')
    assert repr(tgcn.FullTaylorConv(1, 2, matrix='random_walk')) == (
        'FullTaylorConv(1, 2, K=2, matrix=RandomWalkMatrix())')
    assert repr(tgcn.TaylorProp(5)) == 'TaylorProp(K=5)'


@pytest.mark.parametrize('duplicate', [
    copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_are_equal_and_independent(kind, matrix, duplicate):
    layer, inputs = make_layer(kind, matrix=matrix), awkward_graph()
    out = layer(*inputs)
    twin = duplicate(layer)
    layer.reset_parameters()
    assert torch.equal(twin(*inputs), out)


@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('out_channels', [2, 5])
def test_lazy_input_size(kind, sparse, out_channels):
    x, *graph = awkward_graph()
    given = x.to_sparse() if sparse else x
    layer, empty = (make_layer(kind, -1, out_channels) for _ in range(2))
    empty.load_state_dict(layer.state_dict())
    twin = copy.deepcopy(layer)
    assert_near(twin(given, *graph), expected(twin, x, *graph))
    out = layer(given, *graph)
    assert_near(out, expected(layer, x, *graph))
    empty.load_state_dict(layer.state_dict())
    assert torch.equal(empty(given, *graph), out)


def test_meta_device(kind):
    inputs = awkward_graph()
    with torch.device('meta'):
        layer = make_layer(kind)
    out = layer(*(value.to('meta') for value in inputs))
    layer.to_empty(device='cpu').reset_parameters()
    assert out.shape == layer(*inputs).shape
    assert_near(layer(*inputs), expected(layer, *inputs))


def test_public_names():
    for name in tgcn.__all__:
        if 'Taylor' in name:
            assert getattr(tgcn.nn, name) is getattr(tgcn, name)
    assert not hasattr(tgcn, 'TGCN')


WRITES = [
    lambda t: torch.nn.init.constant_(t, 0.5), torch.nn.init.zeros_,
    torch.nn.init.normal_, lambda t: t.data.zero_(),
    lambda t: t.detach().view(-1)[:1].add_(1), lambda t: t.__iadd__(1),
    lambda t: t.data.__setitem__(..., 1), lambda t: setattr(t, 'data', t + 1),
    lambda t: torch.add(t.detach(), 1, out=t.detach()),
    lambda t: torch.nn.functional.relu(t, inplace=True),
    lambda t: t.requires_grad_(False),
    lambda t: t.view(-1).unbind()[0].zero_(),
]


@pytest.mark.parametrize('write', WRITES)
def test_a_write_to_the_shift_is_not_lost(kind, write):
    with torch.no_grad(), pytest.raises(RuntimeError, match='set_shift'):
        write(shift_of(make_layer(kind)))


def test_the_shift_reads_as_a_plain_tensor():
    layer = tgcn.NodeTaylorConv(3, 4, 2, beta=[1, 2], shift_scale=0.5)
    beta = layer.beta.detach()
    assert repr(beta) == 'tensor([1., 2.])'
    for value in (beta.clone(), copy.deepcopy(beta), torch.cat([beta]),
                  pickle.loads(pickle.dumps(beta)), torch.ones(2).copy_(beta)):
        assert type(value) is torch.Tensor
        assert value.add_(1).tolist() == [2, 3]
    with pytest.raises(ValueError, match='read-only'):
        beta.numpy()[0] = 0
    layer.beta.square().sum().backward()
    assert layer.raw_beta.grad.tolist() == [1, 2]
    penalty = torch.compile(lambda: layer.beta.sum(), backend='eager',
                            fullgraph=True)
    assert penalty() == 3


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16])
def test_the_shift_learns_in_16_bits(dtype):
    x, edge_index, _ = awkward_graph()
    wanted, layer = (tgcn.TaylorProp(1, theta=[0, 1], train_theta=False,
                                     alpha=alpha) for alpha in (0.85, 0.0))
    target = wanted(x, edge_index).detach()
    optimizer = torch.optim.Adam(layer.to(dtype).parameters(), lr=0.01,
                                 betas=(0.9, 0.9))
    for _ in range(1000):
        optimizer.zero_grad()
        out = layer(x.to(dtype), edge_index)
        (out - target).square().mean().backward()
        optimizer.step()
    assert out.dtype == dtype
    assert layer.alpha.item() == pytest.approx(0.85, abs=0.01)


def test_16_bits_leave_the_filter_as_it_is(kind):
    layer = make_layer(kind)
    layer(*awkward_graph()).sum().backward()
    before = copy.deepcopy(layer.state_dict())
    for name, value in layer.bfloat16().named_parameters():
        is_filter = name in ('raw_alpha', 'raw_beta', 'theta')
        assert value.dtype == value.grad.dtype == (
            torch.float32 if is_filter else torch.bfloat16)
        assert torch.equal(value, before[name]) == is_filter
    assert shift_of(layer.double()).dtype == torch.float64


def test_a_checkpoint_serves_a_functional_call(kind):
    inputs, source = awkward_graph(), make_layer(kind, shift_scale=0.25)
    layer = make_layer(kind)
    assert_near(torch.func.functional_call(layer, source.state_dict(), inputs),
                expected(source, *inputs))
    assert layer.shift_scale == pytest.approx(0.1)
    assert not list(layer.buffers())  # Opacus refuses a layer that has one.


def test_a_checkpoint_without_the_scale_is_refused():
    layer = tgcn.TaylorConv(3, 4)
    state = layer.state_dict()
    del state['shift_scale']
    with pytest.raises(RuntimeError, match='Missing.*shift_scale'):
        layer.load_state_dict(state)


@pytest.mark.parametrize('build', [
    lambda: tgcn.TaylorConv(3, 4, train_alpha=False),
    lambda: tgcn.TaylorProp(2, train_theta=False),
    lambda: tgcn.TaylorNet(3, 5, 4)])
def test_buffers_may_be_rewritten_before_the_backward_pass(build):
    """As DDP does in a second forward pass."""
    model, (x, *graph) = build(), awkward_graph()
    out = model(x.requires_grad_(), *graph)
    wanted, = torch.autograd.grad(out.sum(), x, retain_graph=True)
    for buffer in model.buffers():
        buffer.copy_(buffer.clone())
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], wanted)


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float64])
def test_an_assigned_checkpoint_has_a_precise_filter(dtype):
    layer, (x, edge_index, _) = make_layer('prop'), awkward_graph()
    layer.load_state_dict({key: value.to(dtype) for key, value in
                           layer.state_dict().items()}, assign=True)
    powers = tgcn.transforms.Powers.compute(
        Data(x=x, edge_index=edge_index), 2)
    assert (layer.alpha.dtype == layer.theta.dtype ==
            layer.forward_precomputed(powers).dtype ==
            torch.promote_types(dtype, torch.float32))
