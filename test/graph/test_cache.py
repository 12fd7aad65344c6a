import copy
import gc
import multiprocessing
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch

from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    random_graph,
)
from torch_geometric_tgcn import TaylorConv, TaylorGCN
from torch_geometric_tgcn.backends import reference
from torch_geometric_tgcn.backends.csr import index_dtype
from torch_geometric_tgcn.graph import cache
from torch_geometric_tgcn.graph.prepared import PreparedGraph
from torch_geometric_tgcn.transforms import PageRankMatrix, RandomWalkMatrix


@pytest.fixture(params=['digest', 'copy'], autouse=True)
def comparison(request, monkeypatch):
    """Also runs the comparison that accelerators use."""
    if request.param == 'copy':
        monkeypatch.setattr(cache, '_is_hashed', lambda tensor: False)
    return request.param


@pytest.fixture
def builds(monkeypatch):
    """Weak references to the matrices that get built."""
    built, sort = [], PreparedGraph.sort

    def record(*args):
        matrix = sort(*args)
        built.append(weakref.ref(matrix))
        return matrix

    gc.collect()
    monkeypatch.setattr(PreparedGraph, 'sort', record)
    return built


def check(layer, *inputs, **options):
    assert_near(layer(*inputs), expected(layer, *inputs, **options))


def test_layers_share_one_matrix_until_the_last_is_gone(builds):
    x, edge_index, edge_weight = awkward_graph()
    model, other = TaylorGCN(3, 4, 3), make_layer('type4')
    for _ in range(2):
        model(x, edge_index, edge_weight).sum().backward()
        other(x, edge_index.clone(), edge_weight.clone())
    assert len(builds) == 1
    del model
    gc.collect()
    assert builds[0]() is not None
    del other
    gc.collect()
    assert builds[0]() is None


def test_a_stream_of_graphs_keeps_one_matrix(builds):
    layer = make_layer('type1')
    for _ in range(5):
        layer(*random_graph(6, 10)).sum().backward()
    assert [ref() is not None for ref in builds] == [False] * 4 + [True]
    layer.reset_parameters()
    assert builds[-1]() is None


@pytest.mark.parametrize('count', [2, 3, cache.MAX_RECENT])
def test_graphs_in_turn_are_kept_until_others_take_over(builds, count,
                                                        comparison):
    layer = make_layer('type1')
    graphs = [random_graph(6, 10) for _ in range(count)]
    for graph in graphs * 2:
        layer(*graph)
    built = len(builds)
    for x, edge_index, weight in graphs * 3:
        if comparison == 'digest':  # An accelerator goes by their memory.
            edge_index, weight = edge_index.clone(), weight.clone()
        check(layer, x, edge_index, weight)
    assert len(builds) == built
    for _ in range(cache.MAX_RECENT):
        layer(*random_graph(6, 10))
    assert sum(ref() is not None for ref in builds) == 1


def test_new_copies_of_graphs_in_turn_are_found(builds):
    layer, graphs = make_layer('type1'), [random_graph(6, n) for n in (9, 10)]
    for graph in graphs * 5:
        check(layer, *(part.clone() for part in graph))
    assert len(builds) == 3


def test_many_batches_in_epochs_keep_one_matrix(builds):
    layer = make_layer('type1')
    for graph in [random_graph(6, 10) for _ in range(20)] * 3:
        layer(*graph)
        layer(*graph)
        assert sum(ref() is not None for ref in builds) == 1


@pytest.mark.parametrize('variant', ['gcn', 'pagerank', 'learned', 'sparse'])
def test_a_kept_loss_keeps_no_matrix(kind, variant, builds):
    name = 'pagerank' if variant == 'pagerank' else 'gcn'
    layer, losses = make_layer(kind, matrix=name), []
    for _ in range(3):
        x, edge_index, weight = random_graph(6, 10)
        x = x.relu().to_sparse() if variant == 'sparse' else x
        losses.append(layer(x, edge_index,
                            weight.requires_grad_(variant == 'learned')).sum())
        losses[-1].backward(retain_graph=True)
        losses[-1].backward()
    del layer
    gc.collect()
    assert all(ref() is None for ref in builds)


@pytest.mark.skipif(not hasattr(os, 'fork'), reason='needs a fork')
def test_a_fork_during_another_threads_look_up(monkeypatch):
    layer, inputs = make_layer('type1'), awkward_graph()
    wanted, inside, forked = expected(layer, *inputs), Event(), Event()

    class Pausing(weakref.WeakValueDictionary):
        def get(self, key):
            if not inside.is_set():
                inside.set()
                forked.wait()
            return super().get(key)

    monkeypatch.setattr(cache, '_GRAPHS', Pausing())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(layer, *inputs)
        inside.wait()
        child = multiprocessing.get_context('fork').Process(
            target=lambda: assert_near(layer(*inputs), wanted), daemon=True)
        child.start()
        forked.set()
    child.join(30)
    assert child.exitcode == 0


def test_learned_weights_reuse_the_pattern(builds):
    x, edge_index, _ = awkward_graph()
    layer = make_layer('type1')
    for _ in range(3):
        check(layer, x, edge_index, torch.rand(10, requires_grad=True))
    assert len(builds) == 1


def test_never_stale(kind):
    layer = make_layer(kind)
    x, edge_index, edge_weight = awkward_graph()
    check(layer, x, edge_index, edge_weight)
    check(layer, x, edge_index.flip(0), edge_weight)
    check(layer, x, edge_index, edge_weight)
    edge_index[0, 0] = 5
    check(layer, x, edge_index, edge_weight)
    edge_index.numpy()[1, 2] = 4
    check(layer, x, edge_index, edge_weight)
    edge_weight.numpy()[3] = 7
    check(layer, x, edge_index, edge_weight)
    edge_weight.data.mul_(3)
    check(layer, x, edge_index, edge_weight)
    check(layer, x, edge_index)
    inputs = (x.double(), edge_index)
    assert_near(layer.double()(*inputs), expected(layer, *inputs), 1e-12)


def test_more_nodes_on_the_same_edges():
    layer, edge_index = make_layer('type1'), awkward_graph()[1]
    for num_nodes in (6, 9, 5):
        check(layer, torch.randn(num_nodes, 3), edge_index)


def test_same_bytes_in_another_dtype():
    layer, x = make_layer('type1', matrix='adjacency'), torch.randn(2, 3)
    edge_index, weight = torch.tensor([[0], [1]]), torch.tensor([2.0])
    for values in (weight, weight.view(torch.int32)):
        check(layer, x, edge_index, values, matrix='adjacency')


def test_a_changed_matrix_takes_effect():
    inputs = awkward_graph()
    layer = make_layer('type1')
    check(layer, *inputs)
    layer.matrix.improved = True
    check(layer, *inputs, loop=2.0)
    layer.matrix = RandomWalkMatrix()
    check(layer, *inputs, matrix='random_walk')
    layer.matrix = PageRankMatrix()
    check(layer, *inputs, matrix='pagerank')
    with pytest.raises(AttributeError, match='Assign a new'):
        layer.matrix.top_k = 2
    layer.matrix = PageRankMatrix(0.5)
    check(layer, *inputs, matrix='pagerank', teleport=0.5)


def test_the_matrix_owns_its_memory():
    # Sorted int32 edges need no conversion, which invites an alias.
    edge_index = torch.tensor([[1, 0, 2], [0, 1, 1]], dtype=torch.int32)
    x, edge_weight = torch.randn(3, 3), torch.rand(3)
    saved = edge_index.clone(), edge_weight.clone()
    layer = make_layer('type1', normalize=False)
    layer(x, edge_index, edge_weight)
    edge_index.zero_()
    edge_weight.zero_()
    check(layer, x, *saved, matrix='adjacency')


def test_backward_uses_the_graph_of_its_forward():
    layer = make_layer('type3')
    x, edge_index, _ = awkward_graph()
    x.requires_grad_()
    out, wanted = layer(x, edge_index), expected(layer, x, edge_index.clone())
    edge_index.numpy()[:] = 0
    layer(x, edge_index)
    assert_near(*(torch.autograd.grad(value.sum(), x)[0]
                  for value in (out, wanted)))


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('sparse', [False, True])
def test_inference_mode_and_then_training(kind, dtype, sparse):
    x, edge_index, edge_weight = awkward_graph()
    layer, x = make_layer(kind, cached=True).to(dtype), x.to(dtype)
    given = x.to_sparse_csr() if sparse else x
    with torch.inference_mode():
        layer(given, edge_index.clone(), edge_weight.clone())
    outputs = (layer(given, edge_index, edge_weight),
               expected(layer, x, edge_index, edge_weight))
    for pair in zip(*(torch.autograd.grad(out.sum(), [*layer.parameters()])
                      for out in outputs), strict=True):
        assert_near(*pair)


def test_two_threads_on_one_layer(kind):
    layer = make_layer(kind, num_nodes=40)
    jobs = [random_graph(40, 300) for _ in range(3)]
    wanted = [expected(layer, *job) for job in jobs]
    with ThreadPoolExecutor(2) as pool:
        for i, out in enumerate(pool.map(lambda job: layer(*job), jobs * 30)):
            assert_near(out, wanted[i % 3])


def test_no_cache_enters_a_copy_or_a_checkpoint(builds):
    layer = TaylorConv(3, 4)
    size, keys = len(pickle.dumps(layer)), list(layer.state_dict())
    x, edge_index, _ = random_graph(2000, 20000)
    layer(x.to_sparse_csr(), edge_index)
    assert len(pickle.dumps(layer)) < size + 100
    assert list(layer.state_dict()) == keys
    twin = copy.deepcopy(layer)
    del layer
    gc.collect()
    assert all(ref() is None for ref in builds)
    assert twin(x, edge_index).shape == (2000, 4)


def test_indices_widen_past_two_to_the_31():
    assert index_dtype(2**31 - 1, 5) == torch.int32
    assert index_dtype(5, 2**31) == torch.int64


@pytest.mark.parametrize('num_entries, dtype', [(2**31 - 1, torch.int32),
                                                (2**31, torch.int64)])
def test_the_entries_alone_can_widen_the_indices(monkeypatch, num_entries,
                                                 dtype):
    def refuse(row, col, value, shape, given):
        raise NotImplementedError(given)

    monkeypatch.setattr(reference, '_sort_on_device', refuse)
    index = torch.empty(num_entries, dtype=torch.int64, device='meta')
    with pytest.raises(NotImplementedError, match=str(dtype)):
        PreparedGraph.sort(index, index, index.float(), (5, 5))


def test_a_column_past_two_to_the_31_survives():
    col = torch.tensor([2**31 + 4, 3])
    matrix = PreparedGraph.sort(torch.tensor([1, 0]), col, torch.ones(2),
                                (2, 2**31 + 5))
    assert matrix.csr.col.tolist() == [3, 2**31 + 4]
    assert matrix.csr.rowptr.tolist() == [0, 1, 2]
