import warnings
from functools import partial

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from reference import (
    assert_near,
    awkward_graph,
    dense_matrix,
    expected,
    expected_of_deep_net,
    expected_of_net,
    make_deep_net,
    make_layer,
    make_net,
    random_graph,
    undirected_graph,
)
from torch_geometric_tgcn import (
    AdaptiveTaylorConv,
    FullTaylorConv,
    NodeClassifier,
    TaylorConv,
    TaylorGCN,
    TaylorProp,
    backend,
)
from torch_geometric_tgcn.backends import triton
from torch_geometric_tgcn.matrices import prepare
from torch_geometric_tgcn.spectral import chebyshev_filter, heat, taylor_filter
from torch_geometric_tgcn.transforms import Powers

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(),
                                reason='needs a GPU')


@pytest.fixture(params=['small', 'large', 'small, plain', 'large, plain'])
def size(request, monkeypatch):
    """Also sends the tests' small graphs down the route of a large one, with
    and without Triton."""
    monkeypatch.setattr(backend, 'use_fused', 'plain' not in request.param)
    if 'large' in request.param:
        monkeypatch.setattr(prepare, 'MAX_UNSORTED_EDGES', 0)
        monkeypatch.setattr(triton, 'SORT_WORK', -1)
        monkeypatch.setattr(triton, 'EARLY_PRODUCTS', 0)
        monkeypatch.setattr(triton, 'MAX_LAYER_WORK', 0)


def count_stalls(layer, *inputs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        torch.cuda.set_sync_debug_mode('warn')
        try:
            layer(*inputs).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode('default')
    return sum('called a synchronizing' in str(w.message) for w in caught)


@pytest.mark.usefixtures('size')
@pytest.mark.parametrize('learned', [False, True])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_values_and_gradients(kind, matrix, learned, dtype):
    layer, (x, edge_index,
            weight) = make_layer(kind, matrix=matrix), awkward_graph()
    leaves = [x.requires_grad_(), *[weight.requires_grad_(learned)] * learned]
    wanted = expected(layer, x, edge_index, weight, matrix)
    wanted_grads = torch.autograd.grad(wanted.square().sum(), leaves)
    out = layer.to('cuda', dtype)(x.to('cuda', dtype), edge_index.cuda(),
                                  weight.cuda())
    assert_near(out, wanted, 1e-4)
    for pair in zip(torch.autograd.grad(out.square().sum(), leaves),
                    wanted_grads, strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.usefixtures('size')
def test_edits_sparse_features_and_autocast(kind):
    layer, (x, edge_index, _) = make_layer(kind), awkward_graph()
    on_device = edge_index.cuda()
    layer.cuda()(x.cuda(), on_device)
    on_device.data[0, 0] = edge_index[0, 0] = 5
    with torch.autocast('cuda', torch.float16):
        out = layer(x.cuda().to_sparse_csr(), on_device)
    assert_near(out, expected(layer.cpu(), x, edge_index), 5e-3)


@pytest.mark.parametrize('normalize', [True, False])
@pytest.mark.parametrize('weights', ['none', 'fixed', 'learned'])
def test_a_new_small_graph_stalls_once(normalize, weights):
    counts = []
    for cls in (TaylorConv, GCNConv):
        x, edge_index, weight = (t.cuda() for t in random_graph(50, 200))
        weight.requires_grad_(weights == 'learned')
        counts.append(count_stalls(cls(3, 4, normalize=normalize).cuda(), x,
                                   edge_index,
                                   None if weights == 'none' else weight))
    assert counts[0] == 1 <= max(counts[1], 1)


@pytest.mark.usefixtures('size')
@pytest.mark.parametrize('normalize', [True, False])
def test_bad_input_leaves_the_context_alive(normalize):
    layer = TaylorConv(3, 4, normalize=normalize).cuda()
    x, edge_index, weight = (t.cuda() for t in awkward_graph())
    for graph, message in [((edge_index + 2, weight), 'too large'),
                           ((edge_index - 1, None), 'negative index'),
                           ((edge_index, weight / 0), 'not finite')]:
        with pytest.raises((IndexError, ValueError), match=message):
            layer(x, *graph)
    assert layer(x, edge_index, weight).isfinite().all()


@pytest.mark.parametrize('num_edges', [200, prepare.MAX_UNSORTED_EDGES + 1])
def test_a_cuda_graph_follows_edits_and_outlives_the_cache(kind, num_edges):
    layer = make_layer(kind, num_nodes=500).cuda()
    inputs = [t.cuda() for t in random_graph(500, num_edges)]

    def step():
        out = layer(*inputs)
        return out.detach(), *torch.autograd.grad(out.sum(),
                                                  [*layer.parameters()])

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        results = step()

    for old, new in zip(inputs, random_graph(500, num_edges), strict=True):
        old.copy_(new)
    wanted = step()  # This frees the matrix of the warm-up.
    graph.replay()
    for result, value in zip(results, wanted, strict=True):
        assert_near(result, value.cpu(), 1e-3)


@pytest.mark.parametrize('num_edges', [10_000, 100_000])
def test_deterministic_algorithms_repeat_to_the_bit(num_edges):
    layer = make_layer('prop').cuda()
    places = torch.randperm(500**2, device='cuda')[:num_edges]
    edge_index = torch.stack([places // 500, places % 500])
    x = torch.randn(500, 64, device='cuda', requires_grad=True)
    torch.use_deterministic_algorithms(True)
    try:
        runs = [torch.autograd.grad(layer(x, edge_index).square().sum(), x)[0]
                for _ in range(5)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(run, runs[0]) for run in runs)


def test_precomputed_powers(kind, tmp_path):
    layer, (x, edge_index, _) = make_layer(kind, K=1), awkward_graph()
    wanted = expected(layer, x, edge_index)[[4, 1]]
    computed = Powers.compute(Data(x=x, edge_index=edge_index).cuda(), 2)
    computed.save(tmp_path / 'powers')
    for powers in (computed, Powers.load(tmp_path / 'powers')):
        out = layer.cuda().forward_precomputed(powers, [4, 1])
        assert out.is_cuda
        assert_near(out, wanted)


@pytest.mark.parametrize('conv', [FullTaylorConv, AdaptiveTaylorConv])
@pytest.mark.parametrize('kept_on', ['cpu', 'cuda'])
def test_inference_across_devices(conv, kept_on):
    x, edge_index, weight = awkward_graph()
    model = TaylorGCN(3, 5, 2, conv=conv, norm='batch_norm', jk='cat').eval()
    wanted = model(x, edge_index, weight)
    out = model.cuda().inference(
        Data(x=x, edge_index=edge_index, edge_weight=weight),
        embedding_device=kept_on)
    assert out.device.type == kept_on
    assert_near(out, wanted)


def test_taylor_net():
    inputs = awkward_graph()
    model = make_net(inputs[0], dropout=0, input_dropout=0)
    wanted = expected_of_net(model, *inputs)
    assert_near(model.cuda().train()(*(value.cuda() for value in inputs)),
                wanted)


@pytest.mark.usefixtures('size')
@pytest.mark.parametrize('width', [1, 7, 32, 100, 300])
@pytest.mark.parametrize('longest', [600, 100_000])
def test_long_rows_at_any_width(width, longest):
    layer = make_layer('node_prop', num_nodes=700, matrix='random_walk')
    x, edge_index, weight = random_graph(700, 3 * longest, width)
    edge_index[1, :longest], edge_index[0, -longest:] = 3, 5
    wanted = expected(layer, x.requires_grad_(), edge_index, weight,
                      'random_walk')
    # The slice starts at an odd address.
    odd = torch.cat([x[0, :1], x.flatten()]).cuda()[1:].view_as(x)
    out = layer.cuda()(odd, edge_index.cuda(), weight.cuda())
    assert_near(out, wanted)
    assert_near(*(torch.autograd.grad(value.square().sum(), x)[0]
                  for value in (out, wanted)))


@pytest.mark.parametrize('kind', ['type1', 'type2'])
@pytest.mark.parametrize('sizes', [(1, 1), (7, 64), (64, 64), (300, 7),
                                   (36, 200)])
@pytest.mark.parametrize('is_hidden', [False, True])
def test_a_layer_in_one_launch(kind, sizes, is_hidden):
    layer = make_layer(kind, *sizes, num_nodes=700)
    for num_edges in (5001, 5004):
        inputs = random_graph(700, num_edges, sizes[0])
        leaves = [inputs[0].requires_grad_(is_hidden)] * is_hidden
        results = []
        for device, call in [('cpu', partial(expected, layer)),
                             ('cuda', layer)]:
            layer.to(device)
            out = call(*(part.to(device) for part in inputs))
            results.append([out, *torch.autograd.grad(
                out.square().sum(), [*leaves, *layer.parameters()])])
        for wanted, found in zip(*results, strict=True):
            assert_near(found, wanted)


@pytest.mark.usefixtures('size')
def test_more_values_than_int32_can_count():
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip('needs 40 GB')
    last = 2**21 + 5
    x = torch.zeros(last + 1, 1024, device='cuda')
    x[last - 1] = 1
    with torch.no_grad():
        out = TaylorProp(1, theta=[0, 1], normalize=False).cuda()(
            x, torch.tensor([[last - 1], [last]], device='cuda'))
    sums = out[last].sum().item(), out.sum().item()
    del x, out
    torch.cuda.empty_cache()
    assert sums == (1024, 1024)


@pytest.mark.usefixtures('size')
def test_deep_taylor_net():
    inputs = awkward_graph()
    model = make_deep_net(inputs[0])
    wanted = expected_of_deep_net(model, *inputs)
    assert_near(model.cuda()(*(value.cuda() for value in inputs)), wanted,
                1e-4)


@pytest.mark.usefixtures('size')
def test_second_derivatives(kind):
    layer = make_layer(kind).to('cuda', torch.float64)
    x, edge_index, weight = (t.cuda() for t in awkward_graph())
    assert torch.autograd.gradgradcheck(
        lambda x, weight: layer(x, edge_index, weight),
        [t.double().requires_grad_() for t in (x, weight)], nondet_tol=1e-9)


@pytest.mark.parametrize('mode', ['default', 'reduce-overhead'])
def test_a_compiled_layer_follows_the_graph(mode):
    layer = make_layer('type1')
    graphs = [random_graph(40, 200) for _ in range(4)]
    wanted = [expected(layer, *graph) for graph in graphs]
    program = torch.compile(layer.cuda(), mode=mode)
    for graph, value in zip(graphs, wanted, strict=True):
        layer.zero_grad()
        out = program(*(t.cuda() for t in graph))
        assert_near(out, value)
        out.sum().backward()


@pytest.mark.usefixtures('size')
@pytest.mark.parametrize('function', [taylor_filter, chebyshev_filter])
def test_spectral_filters(function):
    x, edge_index, weight = undirected_graph()
    L = dense_matrix('normalized_laplacian', edge_index, weight, len(x))
    out = function(x.cuda(), edge_index.cuda(), heat(1.0), 20,
                   edge_weight=weight.cuda(), matrix='normalized_laplacian')
    assert_near(out, torch.matrix_exp(-L) @ x)


@pytest.mark.parametrize('width', [4, 200])
@pytest.mark.parametrize('kept_on', ['cpu', 'cuda'])
def test_the_predictor(width, kept_on, tmp_path):
    y = torch.arange(400) % 2
    source, target = torch.randint(200, (2, 2000)) * 2
    side = torch.arange(2000) % 2
    x = (torch.rand(400, width) < 0.1).float()
    x[:, 0] = y * (torch.rand(400) < 0.7)
    data = Data(x, torch.stack([source + side, target + side]), y=y,
                train_mask=torch.arange(400) < 300,
                test_mask=torch.arange(400) >= 300).to(kept_on)
    state = torch.cuda.get_rng_state()
    model = NodeClassifier(device='cuda', budget=0.1,
                           progress_bar=False).fit(data)
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert model.score(data) > 0.95
    model.save(tmp_path / 'model')
    assert_near(NodeClassifier.load(tmp_path / 'model').predict_proba(data),
                model.predict_proba(data), 1e-4)
