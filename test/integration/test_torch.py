"""Tracing, scripting, export and the function transforms."""
import io

import pytest
import torch
from torch.autograd import forward_ad
from torch.export import Dim
from torch.utils.checkpoint import checkpoint

from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    random_graph,
)
from torch_geometric_tgcn import TaylorGCN
from torch_geometric_tgcn.transforms import PageRankMatrix, RepresentingMatrix

pytestmark = pytest.mark.filterwarnings('error::torch.jit.TracerWarning')


def other_graph(kind):
    return random_graph(6 if kind in ('type2', 'node_prop') else 9, 23)


def dynamic_shapes(kind):
    nodes = None if kind in ('type2', 'node_prop') else {0: Dim('nodes')}
    return nodes, {1: Dim('edges')}, {0: Dim('edges')}


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def test_trace(kind):
    layer, inputs = make_layer(kind), other_graph(kind)
    traced = reloaded(torch.jit.trace(layer, awkward_graph()))
    assert_near(traced(*inputs), expected(layer, *inputs))


def test_script(kind):
    layer, (x, edge_index, weight) = make_layer(kind), awkward_graph()
    scripted = reloaded(torch.jit.script(layer))
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (6, 6))
    for graph in [(edge_index, weight), (adj_t, ),
                  (adj_t.coalesce().to_sparse_csr(), )]:
        assert_near(scripted(x, *graph), expected(layer, x, edge_index,
                                                  weight))
    assert_near(scripted(x, edge_index), expected(layer, x, edge_index))


def test_script_with_each_matrix(matrix):
    layer, inputs = make_layer('type1', matrix=matrix), awkward_graph()
    assert_near(torch.jit.script(layer)(*inputs),
                expected(layer, *inputs, matrix))


def test_script_with_torch_sparse(torch_sparse):
    layer, (x, edge_index, weight) = make_layer('type1'), awkward_graph()
    adj_t = torch_sparse.SparseTensor.from_edge_index(edge_index.flip(0),
                                                      weight, (6, 6))
    assert_near(torch.jit.script(layer)(x, adj_t),
                expected(layer, x, edge_index, weight))


class Plain(RepresentingMatrix):
    def weights(self, edge_index, edge_weight, num_nodes: int):
        return edge_index, edge_weight, edge_weight.new_zeros(num_nodes)


def test_script_with_an_own_matrix():
    layer, inputs = make_layer('type1', matrix=Plain()), awkward_graph()
    assert_near(torch.jit.script(layer)(*inputs),
                expected(layer, *inputs, 'adjacency'))


@pytest.mark.parametrize('strict', [False, True])
def test_export(kind, strict):
    layer, inputs = make_layer(kind), other_graph(kind)
    program = torch.export.export(layer, awkward_graph(), strict=strict,
                                  dynamic_shapes=dynamic_shapes(kind))
    assert 'torch_geometric_tgcn.' not in program.graph_module.code
    assert_near(program.module()(*inputs), expected(layer, *inputs))


@pytest.mark.parametrize('dynamo', [False, True])
def test_onnx_on_another_graph(kind, dynamo, tmp_path):
    onnxruntime = pytest.importorskip('onnxruntime')
    layer, inputs = make_layer(kind).eval(), other_graph(kind)
    names, file = ['x', 'edge_index', 'edge_weight'], str(tmp_path / 'a.onnx')
    sizes = ({'dynamic_shapes': dynamic_shapes(kind)} if dynamo else {
        'dynamic_axes': {'x': [0], 'edge_index': [1], 'edge_weight': [0]}})
    torch.onnx.export(layer, awkward_graph(), file, input_names=names,
                      dynamo=dynamo, opset_version=18, **sizes)
    out, = onnxruntime.InferenceSession(file).run(
        None, {n: v.numpy() for n, v in zip(names, inputs, strict=True)})
    assert_near(torch.from_numpy(out), expected(layer, *inputs))


def test_model_traces_and_exports():
    model, inputs = TaylorGCN(3, 4, 2, dropout=0.5).eval(), other_graph('')
    program = torch.export.export(model, awkward_graph(),
                                  dynamic_shapes=dynamic_shapes(''))
    for recorded in (program.module(), torch.jit.trace(model,
                                                       awkward_graph())):
        assert_near(recorded(*inputs), model(*inputs))


def test_top_k_cannot_be_recorded():
    layer = make_layer('type1', matrix=PageRankMatrix(top_k=2))
    with pytest.raises(NotImplementedError, match='as a transform'):
        torch.jit.trace(layer, awkward_graph())
    with pytest.raises(torch.jit.Error, match='as a transform'):
        torch.jit.script(layer)(*awkward_graph())


@pytest.mark.parametrize('learned', [False, True])
@pytest.mark.parametrize('name', ['gcn', 'pagerank'])
def test_second_derivatives(kind, learned, name):
    x, edge_index, weight = awkward_graph()
    layer = make_layer(kind, matrix=name).double()
    x, weight = x.double().requires_grad_(), weight.double()
    inputs = [
        x, *layer.parameters(), *[weight.requires_grad_(learned)] * learned
    ]

    def second(out):
        first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        grads = torch.autograd.grad(sum(g.square().sum() for g in first),
                                    inputs)
        return torch.cat([grad.flatten() for grad in grads])

    assert_near(second(layer(x, edge_index, weight)),
                second(expected(layer, x, edge_index, weight, name)),
                1e-10 if name == 'gcn' else 1e-4)


def test_func_grad(kind):
    layer, inputs = make_layer(kind), awkward_graph()
    parameters = dict(layer.named_parameters())
    grads = torch.func.grad(lambda values: torch.func.functional_call(
        layer, values, inputs).square().sum())(parameters)
    expected(layer, *inputs).square().sum().backward()
    for name, grad in grads.items():
        assert_near(grad, parameters[name].grad)


def test_vmap_over_features_graphs_and_weights(kind):
    layer, graphs = make_layer(kind), [random_graph(6, 12) for _ in range(3)]
    for dims in [(0, 0, 0), (0, None, None), (None, None, 0)]:
        used = [[graph[i] if dim == 0 else graphs[0][i]
                 for i, dim in enumerate(dims)] for graph in graphs]
        inputs = [torch.stack(values) if dim == 0 else values[0]
                  for dim, *values in zip(dims, *used, strict=True)]
        assert_near(torch.func.vmap(layer, dims)(*inputs),
                    torch.stack([expected(layer, *graph) for graph in used]))


def test_forward_mode_and_vectorized_jacobians(kind):
    layer, (x, *graph) = make_layer(kind), awkward_graph()
    jacobian = torch.autograd.functional.jacobian
    wanted = jacobian(lambda x: expected(layer, x, *graph), x)
    assert_near(jacobian(lambda x: layer(x, *graph), x, vectorize=True),
                wanted)
    with forward_ad.dual_level():
        out = layer(forward_ad.make_dual(x, torch.ones_like(x)), *graph)
        assert_near(forward_ad.unpack_dual(out).tangent, wanted.sum((2, 3)))


@pytest.mark.parametrize('reentrant', [False, True])
def test_activation_checkpointing(kind, reentrant):
    layer, (x, *graph) = make_layer(kind), awkward_graph()
    x.requires_grad_()
    checkpoint(layer, x, *graph, use_reentrant=reentrant).sum().backward()
    assert_near(x.grad,
                torch.autograd.grad(expected(layer, x, *graph).sum(), x)[0])
