"""The kernels that only large inputs reach."""
import pytest
import torch

from reference import (
    assert_near,
    expected,
    make_layer,
    random_graph,
    use_edge_route,
)
from torch_geometric_tgcn.backends import NumbaBackend, memory, reference

pytestmark = pytest.mark.usefixtures('both_kernels')


@pytest.fixture
def small_thresholds(monkeypatch):
    monkeypatch.setattr(memory, 'LARGE_BYTES', 64)
    for name, value in dict(BLOCK_BYTES=64, HAS_ONEDNN_AVX512=True,
                            ONEDNN_MIN_ROWS=16, ONEDNN_MIN_WIDTH=1,
                            ROW_QUANTUM=16, BLOCK_ROWS=64).items():
        monkeypatch.setattr(reference, name, value)


@pytest.mark.parametrize('out_channels', [2, 5])
@pytest.mark.parametrize('variant', ['constant', 'learned', 'sparse'])
@pytest.mark.parametrize('name', ['gcn', 'random_walk', 'pagerank'])
def test_blocks(kind, name, out_channels, variant, small_thresholds):
    x, edge_index, weight = random_graph(150, 200)
    edge_index[1] %= 100  # Leaves the last block of rows empty.
    layer = make_layer(kind, 3, out_channels, 150, matrix=name)
    inputs = [*layer.parameters()]
    if variant == 'learned':
        inputs += [x.requires_grad_(), weight.requires_grad_()]
    given = x.to_sparse_csr() if variant == 'sparse' else x
    outputs = (layer(given, edge_index, weight),
               expected(layer, x, edge_index, weight, name))
    assert_near(*outputs)
    assert_near(*(torch.cat([
        grad.flatten() for grad in torch.autograd.grad(out.sum(), inputs)
    ]) for out in outputs), 1e-4)


@pytest.mark.parametrize('num_edges', [0, 200])
@pytest.mark.parametrize('name', ['gcn', 'adjacency', 'pagerank'])
def test_float64_in_place(kind, name, num_edges, small_thresholds):
    x, edge_index, weight = random_graph(150, 200)
    graph = edge_index[:, :num_edges], weight[:num_edges].double()
    x = x.double().requires_grad_()
    layer = make_layer(kind, 3, 2, 150, matrix=name).double()
    outputs = layer(x, *graph), expected(layer, x, *graph, name)
    tolerance = 1e-5 if name == 'pagerank' else 1e-12
    assert_near(*outputs, tolerance)
    assert_near(*(torch.autograd.grad(out.sum(), x)[0] for out in outputs),
                tolerance)


def test_blocks_with_second_and_batched_gradients(small_thresholds):
    x, *graph = random_graph(70, 200)
    layer, probes = make_layer('type1', 3, 2), torch.randn(4, 70, 2)
    x.requires_grad_()
    results = []
    for out in (layer(x, *graph), expected(layer, x, *graph).float()):
        batched, = torch.autograd.grad(out, x, probes, retain_graph=True,
                                       is_grads_batched=True)
        first, = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        results.append((batched, torch.autograd.grad(first.square().sum(),
                                                     layer.lin.weight)[0]))
    for pair in zip(*results, strict=True):
        assert_near(*pair)


def test_indices_of_64_bits(kind, monkeypatch):
    monkeypatch.setattr(reference, 'index_dtype', lambda *sizes: torch.int64)
    monkeypatch.delattr(NumbaBackend, 'sort')
    x, edge_index, weight = random_graph(70, 200)
    layer = make_layer(kind, 3, 2, 70)
    for weight.requires_grad in (False, True):
        outputs = (layer(x.requires_grad_(), edge_index, weight),
                   expected(layer, x, edge_index, weight))
        assert_near(*outputs)
        assert_near(*(torch.autograd.grad(out.sum(), x)[0] for out in outputs))


def test_blocks_under_the_compiler(small_thresholds):
    x, *graph = random_graph(70, 200)
    layer = make_layer('type1', 3, 2)
    torch.compiler.reset()
    program = torch.compile(layer, backend='aot_eager', fullgraph=True)
    inputs = [x.requires_grad_(), *layer.parameters()]
    for pair in zip(
            *(torch.autograd.grad(out.square().sum(), inputs)
              for out in (program(x, *graph), expected(layer, x, *graph))),
            strict=True):
        assert_near(*pair)


def test_real_thresholds_against_the_edge_route():
    x, edge_index, weight = random_graph(140_001, 530_000, channels=64)
    layer = make_layer('type2', 64, 64, 140_001)
    inputs = [x.requires_grad_(), layer.raw_beta, layer.lin.weight]
    outputs = (layer(x, edge_index, weight),
               use_edge_route(layer)(x, edge_index, weight))
    assert_near(*outputs)
    assert_near(layer.lin(x), x @ layer.lin.weight.T)
    for pair in zip(*(torch.autograd.grad(out, inputs, x.detach())
                      for out in outputs), strict=True):
        assert_near(*pair)


def test_a_large_output_is_an_ordinary_tensor(small_thresholds):
    layer, (x, *graph) = make_layer('type1', 3, 2), random_graph(70, 200)
    with torch.no_grad():
        for out in (layer(x, *graph), layer.lin(x)):
            assert out.resize_(200, 2).untyped_storage().resizable()
