"""Every layer and matrix against its dense formula."""
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch_geometric.nn import APPNP, GCNConv, TAGConv
from torch_geometric.utils import coalesce

from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    use_edge_route,
)
from torch_geometric_tgcn import FullTaylorConv, TaylorConv, TaylorProp
from torch_geometric_tgcn.backends import TorchBackend, numba

pytestmark = pytest.mark.usefixtures('both_kernels')


@st.composite
def graphs(draw):
    num_nodes = draw(st.integers(1, 7))
    node = st.integers(0, num_nodes - 1)
    weight = st.sampled_from([0.0, 0.125, 0.5, 1.0, 1.75, 6.0])
    return num_nodes, draw(st.lists(st.tuples(node, node, weight),
                                    max_size=16))


def to_tensors(edges):
    table = torch.tensor(edges, dtype=torch.float64).view(-1, 3)
    return table[:, :2].t().long(), table[:, 2].clone()


@given(graph=graphs(), K=st.integers(0,
                                     3), out_channels=st.sampled_from([2, 5]),
       variant=st.sampled_from(['constant', 'unweighted', 'learned', 'edges']),
       flow=st.sampled_from(['source_to_target', 'target_to_source']),
       dtype=st.sampled_from([torch.float64, torch.float32]))
@example(graph=(3, []), K=2, out_channels=2, variant='learned',
         flow='source_to_target', dtype=torch.float64)
@example(
    graph=(4, [(0, 1, 1.), (0, 1, .5), (1, 1, 2.), (1, 1, 3.),
               (2, 0, 1.)]), K=3, out_channels=5, variant='constant',
    flow='source_to_target', dtype=torch.float64)
@example(graph=(3, [(0, 1, 2.), (1, 0, 2.), (1, 2, .5), (2, 1, .5)]), K=2,
         out_channels=2, variant='constant', flow='source_to_target',
         dtype=torch.float64)
def test_values_and_gradients(kind, matrix, graph, K, out_channels, variant,
                              flow, dtype):
    torch.manual_seed(0)
    num_nodes, edges = graph
    edge_index, edge_weight = to_tensors(edges)
    edge_weight = None if variant == 'unweighted' else edge_weight.to(dtype)
    layer = make_layer(kind, 3, out_channels, num_nodes, K, matrix=matrix,
                       flow=flow).to(dtype)
    x = torch.randn(num_nodes, 3, dtype=dtype, requires_grad=True)
    inputs = [x, *layer.parameters()]
    if variant in ('learned', 'edges'):
        inputs.append(edge_weight.requires_grad_())
    if variant == 'edges':
        use_edge_route(layer)

    tolerance = 1e-11 if dtype == torch.float64 else 2e-5
    if matrix == 'pagerank':
        tolerance = 1e-4
    out = layer(x, edge_index, edge_weight)
    wanted = expected(layer, x, edge_index, edge_weight, matrix)
    assert out.dtype == dtype
    assert_near(out, wanted, tolerance)

    probe = torch.randn_like(out)
    grads, wanted_grads = (
        torch.cat([
            grad.flatten() for grad in torch.autograd.grad(
                (value * probe).sum(), inputs, materialize_grads=True)
        ]) for value in (out, wanted))
    assert_near(grads, wanted_grads, tolerance)


@given(graph=graphs(), weighted=st.booleans())
def test_zero_shift_is_gcnconv(graph, weighted):
    num_nodes, edges = graph
    loops = {edge[0]: edge for edge in edges if edge[0] == edge[1]}
    edges = [edge for edge in edges if edge[0] != edge[1]] + [*loops.values()]
    edge_index, edge_weight = to_tensors(edges)
    edge_weight = edge_weight.float() if weighted else None
    x = torch.randn(num_nodes, 3)
    torch.manual_seed(1)
    theirs = GCNConv(3, 4)
    torch.manual_seed(1)
    ours = TaylorConv(3, 4)
    assert_near(ours(x, edge_index, edge_weight),
                theirs(x, edge_index, edge_weight))


def test_type4_without_loops_is_tagconv():
    x, edge_index, edge_weight = awkward_graph()
    theirs = TAGConv(3, 4, K=3)
    ours = FullTaylorConv(3, 4, K=3, add_self_loops=False)
    ours.lins.load_state_dict(theirs.lins.state_dict())
    assert_near(ours(x, edge_index, edge_weight),
                theirs(x, edge_index, edge_weight))


def test_default_prop_is_appnp():
    x, edge_index, edge_weight = awkward_graph()
    graph = coalesce(edge_index, edge_weight)
    assert_near(TaylorProp(10)(x, *graph), APPNP(10, 0.1)(x, *graph))


@pytest.mark.parametrize('num_nodes', [None, 6])
def test_coefficients_for_each_channel(num_nodes):
    x, edge_index, edge_weight = awkward_graph()
    layer = make_layer('node_prop' if num_nodes else 'prop', K=3,
                       theta=torch.zeros(4, 3))
    inputs = [x.requires_grad_(), *layer.parameters()]
    out = layer(x, edge_index, edge_weight)
    wanted = expected(layer, x, edge_index, edge_weight)
    assert_near(out, wanted)
    for pair in zip(torch.autograd.grad(out.square().sum(), inputs),
                    torch.autograd.grad(wanted.square().sum(), inputs),
                    strict=True):
        assert_near(*pair)


@pytest.mark.parametrize('name', ['gcn', 'pagerank'])
@pytest.mark.parametrize('options, loop', [({'improved': True}, 2.0),
                                           ({'add_self_loops': False}, 0.0)])
@pytest.mark.parametrize('weighted', [False, True])
def test_self_loop_options(kind, name, options, loop, weighted):
    x, edge_index, edge_weight = awkward_graph()
    edge_weight = edge_weight if weighted else None
    layer = make_layer(kind, matrix=name, **options)
    assert_near(layer(x, edge_index, edge_weight),
                expected(layer, x, edge_index, edge_weight, name, loop=loop))


@pytest.mark.parametrize('kind',
                         ['type1', 'type2', 'type3', 'type4', 'adaptive'])
@pytest.mark.parametrize('sizes', [(2, 9), (9, 2)])
def test_products_run_at_the_narrower_width(kind, sizes, monkeypatch):
    widths, spmm = [], TorchBackend.spmm

    def record(self, graph, x, *args):
        widths.append(x.size(1))
        return spmm(self, graph, x, *args)

    def launch(graph, x, *args, launch=numba.launch_sweep, **kwargs):
        widths.extend([x.size(1)] * (graph is not None))
        return launch(graph, x, *args, **kwargs)

    monkeypatch.setattr(TorchBackend, 'spmm', record)
    monkeypatch.setattr(numba, 'launch_sweep', launch)
    layer = make_layer(kind, *sizes, num_nodes=9000, K=3)
    layer(torch.randn(9000, sizes[0]), awkward_graph()[1])
    assert widths == [2] * layer.num_hops


def test_large_graph_needs_no_dense_matrix(kind):
    num_nodes = 300_000  # A dense matrix would take 360 GB.
    ring = torch.stack([torch.arange(num_nodes),
                        torch.arange(num_nodes).roll(1)])
    layer = make_layer(kind, num_nodes=num_nodes)
    layer.set_shift(0.25)
    small = make_layer(kind, num_nodes=3)
    small.load_state_dict({key: value for key, value in
                           layer.state_dict().items() if 'raw_' not in key},
                          strict=False)
    small.set_shift(0.25)
    row = torch.randn(1, 3)
    wanted = expected(small, row.repeat(3, 1), torch.tensor([[0, 1, 2],
                                                             [2, 0, 1]]))
    assert_near(layer(row.repeat(num_nodes, 1), ring),
                wanted[:1].expand(num_nodes, -1))
