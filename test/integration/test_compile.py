import copy
import gc
import shutil

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch_geometric import EdgeIndex

from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    random_graph,
)
from torch_geometric_tgcn import TaylorGCN
from torch_geometric_tgcn.graph import handles
from torch_geometric_tgcn.graph.prepared import PreparedGraph
from torch_geometric_tgcn.transforms import PageRankMatrix


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compile_whole(module, backend='aot_eager', **options):
    return torch.compile(module, backend=backend, fullgraph=True, **options)


def assert_same_gradients(out, wanted, inputs):
    assert_near(out, wanted)
    for pair in zip(*(torch.autograd.grad(value.square().sum(), inputs)
                      for value in (out, wanted)), strict=True):
        assert_near(*pair, 2e-5)


@pytest.mark.parametrize('learned', [False, True])
def test_one_program_serves_graphs_of_all_sizes(kind, learned):
    layer = make_layer(kind, num_nodes=30)
    backend = CompileCounterWithBackend('aot_eager')
    program = compile_whole(layer, backend, dynamic=True)
    for num_nodes, num_edges in [(7, 15), (12, 40), (20, 33)]:
        x, edge_index, weight = random_graph(num_nodes, num_edges)
        inputs = (x.requires_grad_(), edge_index,
                  weight.requires_grad_(learned))
        extra = {}
        if kind in ('type2', 'node_prop'):
            extra['n_id'] = torch.randperm(30)[:num_nodes].clone()
        assert_same_gradients(program(*inputs,
                                      **extra), layer(*inputs, **extra),
                              [x, *layer.parameters(), *[weight] * learned])
    assert backend.frame_count == 1
    assert 'torch_geometric_tgcn.spmm' in backend.graphs[0].code


@pytest.mark.skipif(not shutil.which('g++'), reason='needs a C++ compiler')
def test_inductor_trains_a_model():
    model = TaylorGCN(3, 5, 2, 4)
    for conv in model.convs:
        conv.set_shift(0.3)
    program = compile_whole(model, 'inductor', dynamic=True)
    for size in (7, 11):
        inputs = random_graph(size, 2 * size + 1)
        assert_same_gradients(program(*inputs), model(*inputs),
                              [*model.parameters()])


def test_matrices(matrix):
    if matrix == 'pagerank':
        layer = make_layer('type1', matrix=PageRankMatrix(0.9))
    else:
        layer = make_layer('type1', matrix=matrix)
    inputs = awkward_graph()
    assert_near(compile_whole(layer, 'eager')(*inputs),
                expected(layer, *inputs, matrix, teleport=0.9))


def test_top_k():
    layer = make_layer('type1', matrix=PageRankMatrix(top_k=6))
    inputs = awkward_graph()
    assert_near(compile_whole(layer)(*inputs),
                expected(layer, *inputs, 'pagerank'))


@pytest.mark.skipif(torch.__version__ < (2, 9),
                    reason='torch 2.8 fails on it with `GCNConv` too')
def test_edge_index_class():
    layer, (x, edge_index, _) = make_layer('type1'), awkward_graph()
    assert_near(
        compile_whole(layer)(x, EdgeIndex(edge_index)),
        expected(layer, x, edge_index))


@pytest.mark.parametrize('learned', [False, True])
def test_checks_values_and_stays_fresh(learned):
    layer, (x, edge_index, weight) = make_layer('type1'), awkward_graph()
    program = compile_whole(layer)
    for bad, message in [((edge_index - 1, weight), 'negative index'),
                         ((edge_index, weight / 0), 'not finite'),
                         ((edge_index, -5 * weight), 'degree is negative')]:
        with pytest.raises((IndexError, ValueError, RuntimeError),
                           match=message):
            program(x, bad[0], bad[1].requires_grad_(learned).clone())
        weight = weight.detach()
    for node in (5, 4):
        edge_index.numpy()[0, 0] = node
        inputs = (x, edge_index, weight.clone().requires_grad_(learned))
        assert_near(program(*inputs), expected(layer, *inputs))


def test_two_graphs_before_one_backward_pass():
    layer = copy.deepcopy(make_layer('type3'))
    program, graphs = compile_whole(layer), [random_graph(6, 9) for _ in '12']
    assert_same_gradients(sum(program(*graph) for graph in graphs),
                          sum(expected(layer, *graph) for graph in graphs),
                          [*layer.parameters()])
    gc.collect()
    assert not any(isinstance(held, PreparedGraph)
                   for held in handles._OBJECTS.values())


def test_hooks_and_sparse_inputs_with_graph_breaks():
    layer, (x, edge_index, weight) = make_layer('type1'), awkward_graph()
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (6, 6))
    program = torch.compile(layer, backend='aot_eager')
    for inputs in [(x, adj_t), (x.to_sparse_csr(), edge_index, weight)]:
        assert_same_gradients(program(*inputs),
                              expected(layer, x, edge_index, weight),
                              [*layer.parameters()])


def test_compiled_func_grad():
    layer, (x, *graph) = make_layer('type1'), awkward_graph()
    gradient = torch.func.grad(lambda x: layer(x, *graph).square().sum())
    assert_near(compile_whole(gradient)(x), gradient(x))
