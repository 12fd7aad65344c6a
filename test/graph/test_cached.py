"""``cached=True`` trusts the same, unedited tensors, and nothing else."""
import copy
import gc
import weakref

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import GCNConv
from torch_geometric.utils import coalesce

from pretend_device import (
    DEVICE,
    STREAM,
    as_cuda,
    capturing,
    on_pretend_device,
    recording,
)
from reference import assert_near, expected, make_layer, random_graph
from torch_geometric_tgcn import TaylorConv
from torch_geometric_tgcn.backends import triton
from torch_geometric_tgcn.graph import cache
from torch_geometric_tgcn.matrices import formats

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


@pytest.fixture
def reads(monkeypatch):
    """The tensors that get hashed."""
    seen, digest = [], cache.digest
    monkeypatch.setattr(cache, 'digest',
                        lambda tensor: seen.append(tensor) or digest(tensor))
    return seen


def check(layer, *inputs):
    assert_near(layer(*inputs), expected(layer, *inputs))


def adjacency(edge_index, weight, layout):
    return torch.sparse_coo_tensor(edge_index.flip(0), weight, (6, 6),
                                   check_invariants=True).coalesce().to_sparse(
                                       layout=layout)


@pytest.mark.parametrize('layout', [None, EdgeIndex, *LAYOUTS], ids=str)
def test_a_known_graph_is_not_read(kind, layout, reads):
    layer, (x, *graph) = make_layer(kind, cached=True), random_graph(6, 10)
    wanted = expected(layer, x, *graph)
    if layout is EdgeIndex:
        graph[0] = EdgeIndex(graph[0])
    elif layout is not None:
        graph = [adjacency(*graph, layout)]
    layer(x, *graph)
    reads.clear()
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            assert_near(layer(x, *graph), wanted)
    assert not reads


def test_a_converted_layer_keeps_its_rule_and_does_not_read(reads):
    theirs, (x, *graph) = GCNConv(3, 4, True, True), random_graph(6, 30)
    ours = TaylorConv.from_gcn(theirs)
    ours(x, *graph)
    reads.clear()
    assert_near(ours(x, *graph), theirs(x, *graph))
    assert not reads
    ours.gcnconv_loops = False
    assert_near(ours(x, *graph), expected(ours, x, *graph, loop=2.0))


def test_other_tensors_and_edits_through_torch_are_seen():
    layer, (x, edges, weight) = make_layer('type1', cached=True), random_graph(
        6, 10)
    edits = [lambda: edges[0].add_(1).remainder_(6),
             lambda: weight[:4].mul_(3), lambda: weight.detach().sqrt_(),
             torch.inference_mode()(lambda: weight[0].add_(1)),
             lambda: setattr(edges, 'data', edges.flip(0)),
             lambda: setattr(weight, 'data', weight[:1].expand(10))]
    for edit in edits:
        check(layer, x, edges, weight)
        edit()
        check(layer, x, edges, weight)
    check(layer, x, edges)
    check(layer, torch.randn(9, 3), edges)
    for _ in range(20):  # A freed tensor's id and address come back.
        check(layer, *random_graph(6, 10))
    array = edges.numpy()
    for node in range(3):
        array[0, 0] = node
        check(layer, x, torch.from_numpy(array))


@pytest.mark.parametrize('cached', [False, True])
@pytest.mark.parametrize('layout', LAYOUTS, ids=str)
def test_an_edit_of_a_sparse_matrix_is_seen(layout, cached):
    layer, (x, *graph) = make_layer('type1', cached=cached), random_graph(6, 9)
    adj_t = adjacency(*graph, layout)
    for edit in (lambda: adj_t.values().sqrt_(), lambda: adj_t.mul_(2)):
        layer(x, adj_t)
        edit()
        entries = adj_t.to_sparse_coo().coalesce()
        assert_near(layer(x, adj_t), expected(
            layer, x, entries.indices().flip(0), entries.values()))


def test_an_edit_of_an_edge_index_object_is_seen():
    layer, (x, edges, _) = make_layer('type1', cached=True), random_graph(6, 9)
    given = EdgeIndex(edges)
    for part in (given, given.as_tensor()):
        layer(x, given)
        part[0, :3] = (edges[0, :3] + 1) % 6
        assert_near(layer(x, given), expected(layer, x, edges))


def test_tensors_without_a_version_counter_go_by_content():
    layer = make_layer('type1', cached=True)
    with torch.inference_mode():
        x, edges, weight = random_graph(6, 10)
        check(layer, x, edges, weight)
        weight[:4] *= 3
        check(layer, x, edges, weight)


def test_graphs_in_turn_are_not_read(reads):
    layer = make_layer('type1', cached=True)
    graphs = [random_graph(6, 10) for _ in range(3)]
    for graph in graphs * 2:
        layer(*graph)
    reads.clear()
    for graph in graphs * 2:
        check(layer, *graph)
    assert not reads


def test_the_callers_tensors_are_not_held():
    layer, (x, *graph) = make_layer('type1', cached=True), random_graph(6, 10)
    layer(x, *graph)
    refs = [weakref.ref(tensor.untyped_storage()) for tensor in graph]
    del graph
    assert all(ref() is None for ref in refs)


def test_a_known_sparse_matrix_is_not_turned_into_edges(monkeypatch):
    layer, (x, *graph) = make_layer('type1'), random_graph(6, 10)
    layer(x, adjacency(*graph, torch.sparse_csr))
    monkeypatch.delattr(formats, 'sparse_entries')
    assert_near(layer(x, adjacency(*graph, torch.sparse_csr)),
                expected(layer, x, *graph))


def test_a_copy_compiles_with_its_own_matrix():
    layer, inputs = make_layer('type1', cached=True), random_graph(6, 10)
    twin = copy.deepcopy(layer)
    twin.matrix = 'random_walk'
    del layer
    gc.collect()
    torch.compiler.reset()
    program = torch.compile(twin, backend='aot_eager', fullgraph=True)
    assert_near(program(*inputs), expected(twin, *inputs, 'random_walk'))


def on_device(layer, *inputs):
    return copy.deepcopy(layer).to(DEVICE), *(t.to(DEVICE) for t in inputs)


@pytest.mark.parametrize('kernel', ['layer', 'add_entries', 'sum_runs',
                                    'cusparse'])
@on_pretend_device
def test_a_step_reads_nothing_back_and_can_be_captured(kernel, monkeypatch):
    if kernel != 'cusparse':
        pytest.importorskip('triton')
    if kernel != 'layer':
        monkeypatch.setattr(triton, 'MAX_LAYER_WORK', 0)
    if kernel == 'sum_runs':
        monkeypatch.setattr(triton, 'FREE_WORK', 0)
    layer, (x, *graph) = make_layer('type1', cached=True), random_graph(6, 10)
    graph = coalesce(*graph)
    wanted = expected(layer, x, *graph)
    twin, *inputs = on_device(layer, x, *graph)
    with as_cuda(triton=kernel != 'cusparse'):
        for _ in range(2):
            twin(*inputs).sum().backward()
        with capturing(), recording() as log:
            out = twin(*inputs)
            grads = torch.autograd.grad(out.sum(), [*twin.parameters()])
        captured = weakref.ref(twin._cache.recent[-1].graph)
        twin(inputs[0], inputs[1][:, 1:])
    assert kernel in log.ops and 'rsqrt' not in log.ops
    twin.reset_parameters()
    assert captured() is not None
    for pair in zip([out, *grads], [wanted, *torch.autograd.grad(
            wanted.sum(), [*layer.parameters()])], strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize('has_hub', [False, True])
@on_pretend_device
def test_a_capture_that_would_read_back_takes_the_unsorted_route(has_hub):
    layer = make_layer('type1', 3, 3, cached=True)
    x, edges, weight = random_graph(900, 20_000)
    edges[1, :17_000 * has_hub] = 0
    twin, *inputs = on_device(layer, x, edges, weight)
    with as_cuda():
        # Without gradients, the warm-up leaves the transpose unsorted.
        with torch.set_grad_enabled(has_hub):
            twin(*inputs)
        with capturing():
            out = twin(*inputs)
            out.sum().backward()
    assert_near(out, expected(layer, x, edges, weight), 1e-4)


@on_pretend_device
def test_each_stream_has_its_own_graph(monkeypatch):
    layer, *inputs = on_device(make_layer('type1', cached=True),
                               *random_graph(6, 10))
    builds = []
    for stream in [0, 0, 1, 1, 0, 1, 0, 1]:
        monkeypatch.setattr(STREAM, 'stream_id', stream)
        with as_cuda(), recording() as log:
            layer(*inputs)
        builds.append('rsqrt' in log.ops)
    assert builds == [True, False, True, False, True, False, False, False]
