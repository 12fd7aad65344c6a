"""What PyG's layers let a caller do with inputs and outputs, ours do too."""
import itertools

import pytest
import torch
from torch_geometric.nn import APPNP, GCNConv

from pretend_device import DEVICE, as_cuda, on_pretend_device
from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    use_edge_route,
)
from torch_geometric_tgcn import (
    DeepTaylorNet,
    TaylorConv,
    TaylorGCN,
    TaylorNet,
    TaylorProp,
)
from torch_geometric_tgcn.backends import reference as backend
from torch_geometric_tgcn.matrices import prepare


def gradients(call, graph, learned, edit, device='cpu'):
    """With ``edit``, every argument is overwritten before the backward pass.
    """
    x, edge_index, weight = (part.clone() for part in graph)
    leaves = [x.requires_grad_(), *[weight.requires_grad_(learned)] * learned]
    inputs = [part.to(device, copy=True) for part in (x, edge_index, weight)]
    out = call(*inputs)
    if edit:
        for part in inputs:
            part.zero_()
    loss = (out.mul_(2) if edit else 2 * out).sin().sum()
    return torch.autograd.grad(loss, leaves)


def assert_allows_edits(layer, graph, learned, matrix='gcn', device='cpu'):
    layer.requires_grad_(False)
    wanted = gradients(lambda *inputs: expected(layer, *inputs, matrix), graph,
                       learned, edit=False)
    found = gradients(layer.to(device), graph, learned, True, device)
    for pair in zip(found, wanted, strict=True):
        assert_near(*pair, 1e-4 if matrix == 'pagerank' else 1e-5)


@pytest.mark.parametrize('peer', [GCNConv(3, 5), APPNP(2, 0.1)], ids=str)
@pytest.mark.parametrize('learned', [False, True])
def test_frozen_layers_of_pyg_allow_these_edits(peer, learned):
    gradients(peer.requires_grad_(False), awkward_graph(), learned, edit=True)


@pytest.mark.usefixtures('both_kernels')
@pytest.mark.parametrize('route', [lambda layer: layer, use_edge_route])
@pytest.mark.parametrize('name', ['gcn', 'pagerank'])
def test_a_frozen_layer_allows_edits(kind, route, name, monkeypatch):
    monkeypatch.setattr(backend, 'FEW_OUTPUTS', 0)
    for width, batch, learned in itertools.product([2, 5], [(), (2, )],
                                                   [False, True]):
        graph = torch.randn(*batch, 6, 3), *awkward_graph()[1:]
        assert_allows_edits(route(make_layer(kind, 3, width, matrix=name)),
                            graph, learned, name)


@pytest.mark.parametrize('learned', [False, True])
@on_pretend_device
def test_edits_on_an_accelerator(kind, learned, monkeypatch):
    def check():
        assert_allows_edits(make_layer(kind, 3, 5), awkward_graph(), learned,
                            device=DEVICE)

    check()
    monkeypatch.setattr(prepare, 'MAX_UNSORTED_EDGES', 0)
    with as_cuda():
        check()


@pytest.mark.parametrize('learned', [False, True])
def test_a_converted_layer_allows_edits(learned):
    peer, graph = GCNConv(3, 5).requires_grad_(False), awkward_graph()
    graph = graph[0], graph[1][:, :7], graph[2][:7]  # No loop is repeated.
    for pair in zip(*(gradients(conv, graph, learned, edit=True)
                      for conv in (TaylorConv.from_gcn(peer), peer)),
                    strict=True):
        assert_near(*pair)


@pytest.mark.usefixtures('both_kernels')
def test_a_fixed_filter_adds_a_residual_in_place():
    x, edge_index, _ = awkward_graph()
    x, edge_index, grads = x.requires_grad_(), edge_index[:, :6], []
    for prop in (TaylorProp(3, train_theta=False, train_alpha=False),
                 APPNP(3, 0.1)):
        h = x.clone()
        h += prop(h, edge_index)
        grads += torch.autograd.grad(h.square().sum(), x)
    assert_near(*grads)


@pytest.mark.parametrize('route', [lambda layer: layer, use_edge_route,
                                   torch.jit.script])
@pytest.mark.parametrize('shape', [(2, 6, 3), (2, 2, 6, 3), (6, 3)])
def test_the_output_can_be_viewed(kind, route, shape):
    _, *graph = awkward_graph()
    x = torch.randn(shape)
    for width, given in itertools.product([2, 5], [x, x.mT.contiguous().mT]):
        layer = make_layer(kind, 3, width)
        assert_near(route(layer)(given, *graph).view(-1),
                    expected(layer, x, *graph).flatten())


@pytest.mark.parametrize('build_model', [TaylorGCN, TaylorNet, DeepTaylorNet])
def test_a_models_output_can_be_viewed(build_model):
    model, x = build_model(3, 4, 2).eval(), torch.randn(2, 6, 3)
    edge_index = awkward_graph()[1]
    model(x[0], edge_index)
    assert_near(model(x, edge_index).view(-1),
                torch.cat([model(one, edge_index).flatten() for one in x]))
