"""A layer that runs as one step still acts as its separate steps would."""
import itertools

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.checkpoint import checkpoint

from reference import assert_near, expected, make_layer, random_graph
from torch_geometric_tgcn.backends import reference as backend

pytestmark = pytest.mark.usefixtures('both_kernels')
SIZES = [(3, 2), (3, 3), (3, 5)]


@pytest.fixture(autouse=True, params=[0, backend.FEW_OUTPUTS])
def in_two_steps_and_in_one(request, monkeypatch):
    monkeypatch.setattr(backend, 'FEW_OUTPUTS', request.param)


@pytest.mark.parametrize('sizes', SIZES)
@pytest.mark.parametrize('kind', ['type1', 'type2', 'type4'])
def test_any_part_may_be_frozen(kind, sizes):
    layer = make_layer(kind, *sizes, num_nodes=9, K=1).double()
    x, edge_index, weight = random_graph(9, 30)
    x, graph = x.double(), (edge_index, weight.double())
    leaves = [x, *layer.parameters()]
    choices = itertools.product([False, True], repeat=len(leaves))
    for flags in filter(any, choices):
        for leaf, flag in zip(leaves, flags, strict=True):
            leaf.requires_grad_(flag)
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        results = []
        for out in (layer(x, *graph), expected(layer, x, *graph)):
            loss = out.sin().sum()
            plain = torch.autograd.grad(loss, wanted, retain_graph=True)
            first = torch.autograd.grad(loss, wanted, create_graph=True)
            second = torch.autograd.grad(sum(g.square().sum() for g in first),
                                         wanted)
            results.append([*plain, *first, *second])
        for pair in zip(*results, strict=True):
            assert_near(*pair, 1e-10)


@pytest.mark.parametrize('sizes', SIZES)
@pytest.mark.parametrize('learned', ['nothing', 'shift', 'edges'])
def test_a_first_layers_weight_may_change_before_backward(sizes, learned):
    layer, (x, *graph) = make_layer('type1', *sizes), random_graph(9, 30)
    leaves = [leaf for leaf in (
        layer.lin.weight, layer.raw_alpha.requires_grad_(learned == 'shift'),
        graph[1].requires_grad_(learned == 'edges')) if leaf.requires_grad]
    wanted = torch.autograd.grad(expected(layer, x, *graph).sum(), leaves)
    out = layer(x, *graph)
    with torch.no_grad():
        layer.lin.weight.mul_(2)
    for pair in zip(torch.autograd.grad(out.sum(), leaves), wanted,
                    strict=True):
        assert_near(*pair)


@pytest.mark.parametrize('register', [
    lambda lin, hook: lin.register_forward_hook(hook),
    lambda lin, hook: lin.register_forward_pre_hook(hook),
    lambda lin, hook: lin.register_full_backward_hook(hook),
    lambda lin, hook: lin.register_full_backward_pre_hook(hook),
    lambda lin, hook: register_module_forward_hook(hook),
])
@pytest.mark.parametrize('sizes', SIZES)
def test_hooks_on_the_weights_fire(register, sizes):
    layer, (x, *graph) = make_layer('type1', *sizes), random_graph(9, 30)
    seen = []
    with register(layer.lin, lambda module, *_: seen.append(module)):
        layer(x.requires_grad_(), *graph).sum().backward()
    assert seen.count(layer.lin) == 1


@pytest.mark.parametrize('reentrant', [False, True])
def test_the_first_call_of_a_lazy_layer_can_be_checkpointed(reentrant):
    layer, (x, *graph) = make_layer('type1', -1, 2), random_graph(9, 30)
    out = checkpoint(layer, x.requires_grad_(), *graph,
                     use_reentrant=reentrant)
    out.square().sum().backward()
    assert_near(x.grad, *torch.autograd.grad(
        expected(layer, x, *graph).square().sum(), x))
