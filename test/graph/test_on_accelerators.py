"""Read-backs, launches, CUDA graphs and determinism, on a pretend device."""
import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import GCNConv

from pretend_device import (
    DEVICE,
    PretendTensor,
    as_cuda,
    capturing,
    on_pretend_device,
    recording,
    without_float64,
)
from reference import (
    LAYERS,
    MATRICES,
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    make_net,
    random_graph,
)
from torch_geometric_tgcn import TaylorConv, TaylorProp
from torch_geometric_tgcn.backends import csr
from torch_geometric_tgcn.matrices import prepare
from torch_geometric_tgcn.matrices.checks import MAX_COPIED
from torch_geometric_tgcn.transforms import NeighborMatrix, PageRankMatrix

SMALL, MEDIUM, LARGE = 200, csr.HUB_ENTRIES + 1, prepare.MAX_UNSORTED_EDGES + 1


def moved(*values):
    return [copy.deepcopy(value).to(DEVICE) if isinstance(
        value, torch.nn.Module) else value.to(DEVICE) for value in values]


def graph_on_device(num_edges, num_nodes=1000):
    """It has no parallel edges, so it suits cuSPARSE."""
    places = torch.randperm(num_nodes**2)[:num_edges]
    return moved(torch.randn(num_nodes, 3),
                 torch.stack([places // num_nodes, places % num_nodes]),
                 torch.rand(num_edges) + 0.5)


def step(layer, x, *graph):
    """The log of a forward and a backward pass."""
    layer.zero_grad()
    grad = torch.ones(len(x), layer.out_channels).to(DEVICE)
    with recording() as log:
        layer(x, *graph).backward(grad)
    return log


def assert_same_gradients(out, wanted, leaves, wanted_leaves):
    assert_near(out, wanted, 1e-4)
    for pair in zip(torch.autograd.grad(out.square().sum(), leaves),
                    torch.autograd.grad(wanted.square().sum(), wanted_leaves),
                    strict=True):
        assert_near(*pair, 1e-4)


# Counts ######################################################################


@pytest.mark.parametrize('normalize', [True, False])
@pytest.mark.parametrize('weights', ['none', 'positive', 'zeros', 'learned'])
@on_pretend_device
def test_a_new_small_graph_costs_about_as_much_as_in_gcnconv(
        normalize, weights):
    def compare(num_edges, out_channels, is_hidden):
        logs = []
        for cls in (TaylorConv, GCNConv):
            x, edge_index, weight = graph_on_device(num_edges)
            weight = {'none': None, 'positive': weight,
                      'zeros': (weight - 1).relu(),
                      'learned': weight.clone().requires_grad_()}[weights]
            logs.append(step(
                cls(3, out_channels, normalize=normalize).to(DEVICE),
                x.requires_grad_(is_hidden), edge_index, weight))
        ours, theirs = logs
        assert len(ours.ops) <= 1.3 * len(theirs.ops), ours.ops
        assert len(ours.read_backs) <= max(len(theirs.read_backs), 1)
        assert len(ours.read_backs) == 1 or weights == 'zeros'
        return [f'{len(log.read_backs)} / {len(log.ops)}' for log in logs]

    for case in [(SMALL, 3, False), (SMALL, 8, False), (SMALL, 8, True)]:
        compare(*case)
        with as_cuda():
            compare(*case)
    with as_cuda():
        print(*compare(csr.HUB_ENTRIES, 2, True), sep=' against ')


@on_pretend_device
def test_every_layer_and_matrix_checks_with_one_read_back(kind):
    for matrix in {*MATRICES, NeighborMatrix()} - {'pagerank'}:
        layer, *inputs = moved(make_layer(kind, matrix=matrix),
                               *awkward_graph())
        with as_cuda(), recording() as log:
            layer(*inputs).sum().backward()
        # The adaptive layer also checks its degrees.
        assert len(log.read_backs) == 1 + (kind == 'adaptive')
        assert 'sort' not in log.ops


@on_pretend_device
def test_a_large_graph_is_sorted_once():
    layer, inputs = TaylorConv(3, 3).to(DEVICE), graph_on_device(LARGE)
    with as_cuda():
        first, second = step(layer, *inputs), step(layer, *inputs)
    theirs = step(GCNConv(3, 3).to(DEVICE), *inputs)
    assert len(first.read_backs) <= 5
    assert len(second.read_backs) == 1
    assert 'cusparse' in second.ops and 'sort' not in second.ops
    assert len(second.ops) < len(theirs.ops)


@on_pretend_device
def test_a_batch_is_sorted_only_for_a_cached_layer():
    layer = TaylorConv(3, 3).to(DEVICE)
    graphs = [graph_on_device(MEDIUM + i) for i in range(3)]
    with as_cuda():
        for graph in graphs * 2:
            log = step(layer, *graph)
            assert len(log.read_backs) == 2 and 'sort' not in log.ops
        layer.cached = True
        assert 'sort' in step(layer, *graphs[0]).ops
        log = step(layer, *graphs[0])
    assert 'cusparse' in log.ops and 'sort' not in log.ops
    assert not log.read_backs


@pytest.mark.parametrize('is_large', [False, True])
@on_pretend_device
def test_graphs_of_one_shape_are_not_compared_each_with_each(
        is_large, monkeypatch):
    monkeypatch.setattr(prepare, 'MAX_UNSORTED_EDGES', LARGE * (not is_large))
    layers = [TaylorConv(3, 3).to(DEVICE) for _ in range(8)]
    graphs = [graph_on_device(SMALL) for _ in layers]
    with as_cuda():
        logs = [step(layer, *graph) for _ in range(2)
                for layer, graph in zip(layers, graphs, strict=True)]
        shared = step(TaylorConv(3, 3).to(DEVICE), *graphs[3])
    counts = [len(log.read_backs) for log in logs]
    assert counts[1:] == [counts[1]] * 7 + [1] * 8, counts
    assert len(shared.read_backs) == 1
    assert 'sort' not in shared.ops


# Values ######################################################################


@pytest.mark.parametrize('flow', ['source_to_target', 'target_to_source'])
@on_pretend_device
def test_values_and_gradients(kind, flow, monkeypatch):
    for i, matrix in enumerate(name for name in MATRICES
                               if name != 'pagerank'):
        monkeypatch.setattr(csr, 'MAX_MESSAGE_VALUES', [99, 12][i % 2])
        layer = make_layer(kind, matrix=matrix, flow=flow)
        x, edge_index, weight = awkward_graph()
        leaves = [x.requires_grad_(), weight.requires_grad_()]
        twin, *inputs = moved(layer, x, edge_index.int(), weight)
        with without_float64():
            out, unweighted = twin(*inputs), twin(*inputs[:2])
        assert_near(unweighted, expected(layer, x, edge_index, None, matrix))
        assert_same_gradients(out,
                              expected(layer, x, edge_index, weight, matrix),
                              [*leaves, *twin.parameters()],
                              [*leaves, *layer.parameters()])


@pytest.mark.parametrize('normalize', [True, False])
@pytest.mark.parametrize('has_bags', [True, False])
@on_pretend_device
def test_second_derivatives(normalize, has_bags, monkeypatch):
    monkeypatch.setattr(PretendTensor, 'is_mps', not has_bags)
    layer = make_layer('type3', normalize=normalize).double()
    x, edge_index, weight = awkward_graph()
    leaves = [x.double().requires_grad_(), weight.double().requires_grad_()]
    twin, *inputs = moved(layer, leaves[0], edge_index, leaves[1])
    slopes = [torch.cat([grad.cpu().flatten() for grad in torch.autograd.grad(
        out.square().sum(), [*leaves, model.raw_alpha], create_graph=True)])
        for model, out in [(twin, twin(*inputs)), (layer, expected(
            layer, leaves[0], edge_index, leaves[1],
            'gcn' if normalize else 'adjacency'))]]
    assert_same_gradients(*slopes, [*leaves, twin.raw_alpha],
                          [*leaves, layer.raw_alpha])


@pytest.mark.parametrize('normalize', [True, False])
@on_pretend_device
def test_unusual_inputs(normalize):
    layer = make_layer('prop', normalize=normalize)
    x, edges, weight = awkward_graph()
    for inputs in [(x, edges[:, :0], weight[:0]), (x[:0], edges[:, :0]),
                   (x[:, :0], edges, weight), (torch.randn(2, 6, 3), edges),
                   (x, edges.t().contiguous().t(), weight.double()),
                   (x, edges[:, :1], weight.repeat(2)[::20]),
                   (x, edges, weight * (weight > 1)),
                   (x, edges, weight / 1e15),
                   (x.t().contiguous().t(), edges, weight[:1].expand(10))]:
        twin, *on_device = moved(layer, *inputs)
        wanted = expected(layer, *inputs,
                          matrix='gcn' if normalize else 'adjacency')
        assert_near(twin(*on_device), wanted)
    with torch.inference_mode():
        graph = moved(edges, weight)
    twin(x.to(DEVICE), graph[0], graph[1]).sum().backward()
    assert twin.raw_alpha.grad.isfinite().all()


@on_pretend_device
def test_a_hub_is_summed_in_float64():
    edge_index = torch.tensor([[1], [0]]).repeat(1, 100_000)
    layer = TaylorProp(1, theta=[0, 1], normalize=False).to(DEVICE)
    inputs = moved(torch.full((2, 1), 0.1), edge_index)
    with as_cuda():
        outputs = [layer(*inputs), layer(*inputs)]
        with capturing():
            outputs.append(layer(*inputs))
    for out in outputs:
        assert out[0].item() == pytest.approx(10_000, rel=1e-5)


@on_pretend_device
def test_a_layer_adds_no_int64_by_index(monkeypatch):
    def as_on_mps(out, *args):
        assert out.dtype != torch.int64
        return torch.Tensor.index_add_(out, *args)

    monkeypatch.setattr(PretendTensor, 'index_add_', as_on_mps)
    layer, graph = make_layer('type1'), random_graph(1000, MEDIUM)
    with without_float64():
        out = moved(layer)[0](*moved(*graph)).cpu()
    assert_near(out, expected(layer, *graph))


@pytest.mark.parametrize('num_edges', [10, MAX_COPIED + 1])
@pytest.mark.parametrize('normalize', [True, False])
@on_pretend_device
def test_bad_values_raise_before_a_kernel_meets_them(num_edges, normalize):
    faults = [(1, -1, 'negative index -1'), (1, 6, 'too large for 6 nodes'),
              (1, 2**40 + 1, 'index 1099511627777'),
              (2, torch.nan, 'not finite'), (2, -torch.inf, 'not finite')]
    if normalize:
        faults += [(2, -1e9, 'degree is negative')]
    layer = TaylorConv(3, 3, normalize=normalize).to(DEVICE)
    for part, value, message in faults:
        inputs = random_graph(6, num_edges)
        inputs[part].view(-1)[-1] = value
        for given in [inputs, inputs[:2]][:3 - part]:
            with as_cuda(), pytest.raises((IndexError, ValueError),
                                          match=message):
                layer(*moved(*given))


@pytest.mark.parametrize('is_large', [False, True])
@on_pretend_device
def test_no_edit_leaves_anything_stale(is_large, monkeypatch):
    monkeypatch.setattr(prepare, 'MAX_UNSORTED_EDGES', LARGE * (not is_large))
    layer, (x, edge_index, weight) = make_layer('type3'), random_graph(30, 900)
    twin, *inputs = moved(layer, x.requires_grad_(), edge_index, weight)
    for _ in range(3):
        with as_cuda():
            out = twin(*inputs)
            wanted = expected(layer, x, edge_index.clone(), weight)
            # A swap keeps the sum.
            edge_index[0, [1, 2]] = edge_index[0, [2, 1]]
            inputs[1].data.copy_(edge_index)
            assert_same_gradients(out, wanted, [x], [x])


# CUDA graphs and determinism #################################################


@pytest.mark.parametrize('matrix', ['gcn', 'adjacency', 'pagerank'])
@pytest.mark.parametrize('is_large', [False, True])
@on_pretend_device
def test_a_replay_follows_edits_of_the_graph(matrix, is_large, monkeypatch):
    monkeypatch.setattr(prepare, 'MAX_UNSORTED_EDGES', LARGE * (not is_large))
    options = {'teleport': 0.9} if matrix == 'pagerank' else {}
    for kind in LAYERS:
        layer = make_layer(
            kind, matrix=PageRankMatrix(**options) if options else matrix)
        twin, *inputs = moved(layer, *awkward_graph())
        with as_cuda():
            twin(*inputs).sum().backward()
            with capturing() as replay:
                out = twin(*inputs)
                grads = torch.autograd.grad(out.sum(), [*twin.parameters()])
        del twin  # The cache goes with it.
        new = random_graph(6, 10)
        for old, value in zip(inputs, new, strict=True):
            old.copy_(value)
        replay()
        wanted = expected(layer, *new, matrix, **options)
        assert_near(out, wanted, 1e-4)
        for pair in zip(grads, torch.autograd.grad(
                wanted.sum(), [*layer.parameters()]), strict=True):
            assert_near(*pair, 1e-4)


@on_pretend_device
def test_converted_layers_and_taylor_net_can_be_captured():
    inputs = awkward_graph()
    for model in (TaylorConv.from_gcn(GCNConv(3, 4)), make_net(inputs[0])):
        twin, *on_device = moved(model, *inputs)
        with as_cuda(), capturing():
            out = twin(*on_device)
        assert_near(out, model(*inputs))


@on_pretend_device
def test_top_k_refuses_a_capture():
    layer, *inputs = moved(TaylorConv(3, 3, matrix=PageRankMatrix(top_k=2)),
                           *awkward_graph())
    with as_cuda(), capturing(), pytest.raises(NotImplementedError,
                                               match='as a transform'):
        layer(*inputs)


@pytest.mark.parametrize('num_edges', [SMALL, MEDIUM])
@on_pretend_device
def test_deterministic_calls_repeat_their_sums_without_cusparse(num_edges):
    layer, inputs = TaylorConv(3, 3).to(DEVICE), graph_on_device(num_edges)
    torch.use_deterministic_algorithms(True)
    try:
        with as_cuda(), recording() as log:
            first, second = layer(*inputs), layer(*inputs)
            second.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert 'cusparse' not in log.ops
    assert torch.equal(first, second)


@on_pretend_device
def test_checkpointing_recomputes_on_the_same_route():
    layer, (x, *graph) = TaylorConv(3, 3).to(DEVICE), graph_on_device(MEDIUM)
    x.requires_grad_()
    with as_cuda():
        out = checkpoint(layer, x, *graph, use_reentrant=False,
                         preserve_rng_state=False)
        grads = [torch.autograd.grad(value.sum(), x)[0].cpu()
                 for value in (out, layer(x, *graph))]
    assert_near(*grads)
