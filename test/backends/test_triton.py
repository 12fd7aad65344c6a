"""Triton's programs and their routes, interpreted on a pretend device."""
import copy
import gc
import itertools
import weakref
from importlib.util import find_spec

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from pretend_device import (
    DEVICE,
    as_cuda,
    capturing,
    on_pretend_device,
    recording,
)
from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    random_graph,
)
from torch_geometric_tgcn import TaylorConv, TaylorProp
from torch_geometric_tgcn.backends import TRITON
from torch_geometric_tgcn.backends import triton as gpu
from torch_geometric_tgcn.backends.csr import Coo
from torch_geometric_tgcn.graph.prepared import PreparedGraph

pytestmark = pytest.mark.skipif(find_spec('triton') is None,
                                reason='needs Triton')


def moved(*values):
    return [None if value is None else value.to(DEVICE) for value in values]


@pytest.mark.parametrize('program', ['add_entries', 'sum_runs'])
@pytest.mark.parametrize('width', [1, 6, 64, 130])
@on_pretend_device
def test_every_term_of_a_product(program, width, monkeypatch):
    monkeypatch.setattr(gpu.launcher, 'MAX_RUN', 3)
    monkeypatch.setattr(gpu, 'SORT_WORK', -(program == 'sum_runs'))
    x, (col, row), value = random_graph(7, 40, width)
    row = row.clamp(max=3)  # One row takes three stages, and three are empty.
    diagonal = torch.randn(7, 1)
    M = torch.diag(diagonal[:, 0]).index_put((row, col), value, True)
    matrix = PreparedGraph(Coo(*moved(row.int(), col.int(), value)), (7, 7),
                           *moved(diagonal))
    for shift, add, factor in [
            (None, None, None), ((1, ), (width, ), None),
            ((7, 1), (7, width), ()), ((), (7, width), (width, ))]:
        shift, add, factor = terms = [
            None if shape is None else torch.randn(*shape, 2)[..., 0]
            for shape in (shift, add, factor)]
        with as_cuda(triton=True), recording() as log:
            out = TRITON.spmm(matrix, *moved(x, *terms))
        assert program in log.ops
        assert_near(out, M @ x + (0 if shift is None else shift * x) + (
            0 if add is None else add * (1 if factor is None else factor)))


@on_pretend_device
def test_rows_of_a_wide_matrix_get_their_runs_after_some_products():
    M = torch.randn(3, 600).double() * torch.tensor([[1], [0], [1]])
    matrix = PreparedGraph.sort(*moved(*M.nonzero().t(), M[M != 0]), M.shape)
    x, counts = torch.randn(600, 2).double(), []
    for _ in range(gpu.EARLY_PRODUCTS + 1):
        with as_cuda(triton=True), recording() as log:
            assert_near(TRITON.spmm(matrix, x.to(DEVICE)), M @ x, 1e-12)
        counts.append(log.ops.count('sum_runs'))
    assert counts == [0] * gpu.EARLY_PRODUCTS + [2]


@pytest.mark.parametrize('sorts', [False, True])
@on_pretend_device
def test_values_and_gradients(kind, sorts, monkeypatch):
    monkeypatch.setattr(gpu, 'SORT_WORK', -sorts)
    monkeypatch.setattr(gpu, 'MAX_LAYER_WORK', 0)
    for matrix, flow in zip(
            ['gcn', 'adjacency', 'laplacian'],
            itertools.cycle(['source_to_target', 'target_to_source'])):
        layer, inputs = make_layer(kind, matrix=matrix,
                                   flow=flow), awkward_graph()
        x, twin = inputs[0].requires_grad_(), copy.deepcopy(layer).to(DEVICE)
        wanted = expected(layer, *inputs, matrix)
        with as_cuda(triton=True), recording() as log:
            out = twin(*moved(*inputs))
            grads = torch.autograd.grad(out.square().sum(),
                                        [x, *twin.parameters()])
        assert ('sort' in log.ops) == sorts != ('add_entries' in log.ops)
        for pair in zip([out, *grads], [wanted, *torch.autograd.grad(
                wanted.square().sum(), [x, *layer.parameters()])],
                        strict=True):
            assert_near(*pair, 1e-4)


@pytest.mark.parametrize('kind', ['type1', 'type2', 'adaptive'])
@pytest.mark.parametrize('sizes', [(3, 4), (36, 68), (70, 1)])
@pytest.mark.parametrize('is_hidden', [False, True])
@on_pretend_device
def test_a_layer_in_one_launch(kind, sizes, is_hidden):
    layer = make_layer(kind, *sizes, num_nodes=70, bias=is_hidden)
    inputs, twin = random_graph(70, 130, sizes[0]), copy.deepcopy(layer)
    leaves = [inputs[0].requires_grad_(is_hidden)] * is_hidden
    wanted = expected(layer, *inputs)
    with as_cuda(triton=True), recording() as log:
        out = twin.to(DEVICE)(*moved(*inputs))
        grads = torch.autograd.grad(out.square().sum(),
                                    [*leaves, *twin.parameters()])
    assert log.ops.count('layer') == log.ops.count('layer_gradients') == 1
    for pair in zip([out, *grads], [wanted, *torch.autograd.grad(
            wanted.square().sum(), [*leaves, *layer.parameters()])],
                    strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize('sorts', [False, True])
@on_pretend_device
def test_second_derivatives_of_a_layer_in_one_launch(sorts):
    layer, inputs = make_layer('type1'), awkward_graph()
    x, twin = inputs[0].requires_grad_(), copy.deepcopy(layer).to(DEVICE)

    def curvature(model, out):
        leaves = [x, *model.parameters()]
        slopes = torch.autograd.grad(out.square().sum(), leaves,
                                     create_graph=True)
        return torch.autograd.grad(
            sum(slope.cpu().square().sum() for slope in slopes), leaves)

    with as_cuda(triton=True):
        if sorts:  # A layer of another kind may sort the shared matrix.
            twin(*moved(*inputs))
            twin._cache.recent[-1].graph.compress()
        found = curvature(twin, twin(*moved(*inputs)))
    for pair in zip(found, curvature(layer, expected(layer, *inputs)),
                    strict=True):
        assert_near(*pair, 1e-4)


@on_pretend_device
def test_layers_share_a_new_graph_with_one_read_back_each():
    model = [TaylorConv(3, 3).to(DEVICE) for _ in range(2)]
    for num_edges in (20, 21, 22):
        inputs, logs = moved(*random_graph(9, num_edges)[:2]), []
        for layer in model:
            with as_cuda(triton=True), recording() as log:
                layer(*inputs)
            logs.append(log)
        assert [len(log.read_backs) for log in logs] == [1, 1]
        assert 'rsqrt' in logs[0].ops and 'sort' not in logs[0].ops
        assert logs[1].ops == ['equal', 'mul', 'new_zeros', 'layer', 'clone']


@pytest.mark.parametrize('normalize', [True, False])
@on_pretend_device
def test_no_edit_reaches_a_matrix_or_leaves_it_stale(normalize):
    name = 'gcn' if normalize else 'adjacency'
    layer = make_layer('type1', normalize=normalize)
    twin, inputs = copy.deepcopy(layer).to(DEVICE), random_graph(9, 30)
    x = inputs[0].requires_grad_()
    graph = moved(inputs[1].int(), inputs[2])
    for step in range(4):
        with as_cuda(triton=True):
            out = twin(x.to(DEVICE), *graph)
            wanted = expected(layer, x, *(t.cpu() for t in graph), name)
            graph[step % 2].data.copy_(random_graph(9, 30)[1 + step % 2])
            assert_near(out, wanted)
            assert_near(*(torch.autograd.grad(value.square().sum(), x)[0]
                          for value in (out, wanted)), 1e-4)


@on_pretend_device
def test_work_on_one_graph_earns_its_sort(monkeypatch):
    monkeypatch.setattr(gpu, 'MAX_LAYER_WORK', 0)
    monkeypatch.setattr(gpu, 'FREE_WORK', 20)
    monkeypatch.setattr(gpu, 'SORT_WORK', 100)
    layer, (x, *graph) = TaylorConv(3, 3).to(DEVICE), moved(
        *random_graph(9, 20))
    with as_cuda(triton=True), recording() as log:
        outputs = [layer(x, *graph), checkpoint(
            layer, x.requires_grad_(), *graph, use_reentrant=False,
            preserve_rng_state=False)]
        assert 'sum_runs' not in log.ops
        outputs[1].sum().backward()  # Its second run takes the other form.
        assert 'sum_runs' in log.ops
        assert_near(layer(x, *graph), outputs[0].cpu())


@pytest.mark.parametrize('end', [0, 1])
@on_pretend_device
def test_a_hub_at_either_end_is_sorted_at_once(end):
    edge_index = torch.randint(100, (2, 20_000))
    edge_index[end] = 0
    layer = TaylorProp(1, normalize=False).to(DEVICE)
    with as_cuda(triton=True), recording() as log:
        layer(*moved(torch.ones(100, 1), edge_index))
    assert 'sort' in log.ops and 'add_entries' not in log.ops


@on_pretend_device
def test_deterministic_algorithms_take_no_atomic_sums():
    layer, inputs = TaylorConv(3, 3).to(DEVICE), moved(*awkward_graph())
    with as_cuda(triton=True):
        layer(*inputs)
        torch.use_deterministic_algorithms(True)
        try:
            with recording() as log:
                layer(*inputs).sum().backward()
        finally:
            torch.use_deterministic_algorithms(False)
    assert log.ops.count('sum_runs') == 2 and 'add_entries' not in log.ops


@on_pretend_device
def test_pagerank_and_a_capture_do_without_the_unsorted_matrix():
    inputs = awkward_graph()
    layer = make_layer('type1', matrix='pagerank')
    wanted = expected(layer, *inputs, 'pagerank')
    with as_cuda(triton=True), recording() as log:
        assert_near(layer.to(DEVICE)(*moved(*inputs)), wanted, 1e-4)
    assert 'add_entries' not in log.ops

    layer = make_layer('type1')
    wanted, inputs = expected(layer, *inputs), moved(*inputs)
    with as_cuda(triton=True):
        layer.to(DEVICE)(*inputs)
        with capturing():
            out = layer(*inputs)
    assert_near(out, wanted)


@on_pretend_device
def test_a_matrix_goes_with_its_layer():
    layer, inputs = TaylorConv(3, 3).to(DEVICE), moved(*awkward_graph())
    gc.disable()
    try:
        with as_cuda(triton=True):
            layer(*inputs).sum().backward()
        matrix = weakref.ref(layer._cache.recent[-1].graph)
        layer.reset_parameters()
        assert matrix() is None
    finally:
        gc.enable()


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
@on_pretend_device
def test_a_model_of_16_bits_sorts_no_batch(dtype):
    layer, (x, *graph) = make_layer('type1').to(dtype), awkward_graph()
    wanted = expected(layer, x.to(dtype), *graph)
    with as_cuda(triton=True), recording() as log:
        out = layer.to(DEVICE)(*moved(x.to(dtype), *graph))
        out.sum().backward()
    assert out.dtype == dtype and 'sort' not in log.ops
    assert_near(out, wanted, 0.02)


@on_pretend_device
def test_a_first_layers_weight_and_gradients_may_change_in_place():
    layer, inputs = make_layer('type1'), awkward_graph()
    wanted = torch.autograd.grad(expected(layer, *inputs).sum(),
                                 [*layer.parameters()])
    with as_cuda(triton=True):
        out = layer.to(DEVICE)(*moved(*inputs))
        torch.nn.init.zeros_(layer.lin.weight)
        found = torch.autograd.grad(out.sum(), [*layer.parameters()])
    for grad, value, leaf in zip(found, wanted, layer.parameters(),
                                 strict=True):
        assert_near(grad.add_(leaf, alpha=0), value)


@on_pretend_device
def test_an_operator_of_another_dtype_reaches_no_program():
    layer, (x, *graph) = make_layer('type1').to(DEVICE), moved(
        *awkward_graph())
    with as_cuda(triton=True):
        P = layer.operator(x.double(), *graph)
        assert P.fused_layer(x, layer.lin.weight, None) is None


@on_pretend_device
def test_a_fixed_graph_is_found_between_random_views_of_it():
    layer, (x, edges, weight) = TaylorConv(3, 3).to(DEVICE), moved(
        *random_graph(9, 30))
    builds = []
    for step in range(6):
        with as_cuda(triton=True):
            with recording() as log:
                layer(x, edges, weight)
            layer(x, edges, weight + step + 1)
            layer(x, edges[:, step + 1:], weight[step + 1:])
        builds.append('rsqrt' in log.ops)
    assert not any(builds[3:])
