"""The branches of an accelerator, on a pretend one and with small limits."""
import pytest
import torch

from pretend_device import (
    DEVICE,
    as_cuda,
    on_pretend_device,
    recording,
    without_float64,
)
from reference import assert_near, awkward_graph, expected, make_layer
from torch_geometric_tgcn import spectral
from torch_geometric_tgcn.backends import reference
from torch_geometric_tgcn.matrices import prepare
from torch_geometric_tgcn.transforms import PageRankMatrix


def assert_same_on_device(layer, x, edge_index, weight, learned, name='gcn'):
    leaves = [x.requires_grad_(), *[weight.requires_grad_(learned)] * learned]
    wanted = expected(layer, x, edge_index, weight, name)
    wanted_grads = torch.autograd.grad(wanted.square().sum(), leaves)
    out = layer.to(DEVICE)(*(part.to(DEVICE)
                             for part in (x, edge_index, weight)))
    assert_near(out.cpu(), wanted, 1e-4)
    for pair in zip(torch.autograd.grad(out.square().sum(), leaves),
                    wanted_grads, strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize('learned', [False, True])
@pytest.mark.parametrize('repeats', [False, True])
@on_pretend_device
def test_the_library_gets_only_increasing_columns(kind, learned, repeats,
                                                  monkeypatch):
    monkeypatch.setattr(prepare, 'MAX_UNSORTED_EDGES', 0)
    x, edge_index, weight = awkward_graph()
    kept = slice(None) if repeats else [0, 1, 2, 3, 5, 6, 8, 9]
    with as_cuda(), recording() as log:
        assert_same_on_device(make_layer(kind), x, edge_index[:, kept],
                              weight[kept].clone(), learned)
    assert ('cusparse' in log.ops) != repeats


@on_pretend_device
def test_a_device_without_float64(kind):
    with without_float64():
        assert_same_on_device(make_layer(kind, matrix='pagerank'),
                              *awkward_graph(), True, 'pagerank')
        layer = make_layer(kind, matrix=PageRankMatrix(top_k=6))
        assert_same_on_device(layer, *awkward_graph(), False, 'pagerank')
        layer.set_shift(0.5)
        if hasattr(layer, 'alpha'):
            points = torch.rand(3, dtype=torch.float64)
            assert_near(spectral.frequency_response(layer, points).cpu(),
                        spectral.frequency_response(layer.cpu(), points))


def test_no_kernel_gets_more_than_it_can_count(kind, monkeypatch):
    monkeypatch.setattr(reference, 'MAX_SDDMM_ENTRIES', 4)
    monkeypatch.setattr(reference, 'MAX_DOT', 5)
    limits = {'_embedding_bag_per_sample_weights_backward': (2, 4),
              'dot': (0, 5)}
    x, edge_index, weight = awkward_graph()
    layer = make_layer(kind)
    for learned in (False, True):
        inputs = [*layer.parameters(),
                  *[weight.requires_grad_(learned)] * learned]
        with torch.profiler.profile(record_shapes=True) as profile:
            grads = torch.autograd.grad(layer(x, edge_index, weight).sum(),
                                        inputs)
        for pair in zip(grads, torch.autograd.grad(
                expected(layer, x, edge_index, weight).sum(), inputs),
                        strict=True):
            assert_near(*pair)
    sizes = [(event.input_shapes[position][0], limit)
             for event in profile.events()
             for name, (position, limit) in limits.items()
             if event.name == f'aten::{name}']
    assert sizes
    assert all(size <= limit for size, limit in sizes)
