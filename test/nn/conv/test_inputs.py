"""Every form in which PyG users pass a graph, weights and features."""
import copy

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import coalesce, to_undirected

from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    use_edge_route,
)
from torch_geometric_tgcn import TaylorConv

FLOWS = ['source_to_target', 'target_to_source']


@pytest.fixture(params=['csr', 'edges'])
def route(request):
    return use_edge_route if request.param == 'edges' else lambda layer: layer


def adj_t(edge_index, edge_weight):
    return torch.sparse_coo_tensor(edge_index.flip(0), edge_weight, (6, 6))


def formats(edge_index, edge_weight):
    yield edge_index.int(), edge_weight
    yield edge_index.t().contiguous().t(), edge_weight
    yield (edge_index.repeat_interleave(2, 1)[:, ::2],
           edge_weight.repeat_interleave(2)[::2])
    yield EdgeIndex(edge_index, sparse_size=(6, 6)), edge_weight
    ordered, order = EdgeIndex(edge_index).sort_by('col')
    yield ordered, edge_weight[order]
    yield adj_t(edge_index, edge_weight), None
    yield adj_t(edge_index, edge_weight).coalesce().to_sparse_csr(), None
    yield adj_t(edge_index, edge_weight).coalesce().to_sparse_csc(), None


@pytest.mark.parametrize('flow', FLOWS)
def test_all_formats_give_one_result(kind, matrix, flow, route):
    x, *graph = awkward_graph()
    layer = route(make_layer(kind, matrix=matrix, flow=flow))
    wanted = expected(layer, x, *graph, matrix)
    for given in formats(*graph):
        assert_near(layer(x, *given), wanted)


@pytest.mark.parametrize('flow', FLOWS)
def test_torch_sparse(kind, matrix, flow, route, torch_sparse):
    x, edge_index, edge_weight = awkward_graph()
    layer = route(make_layer(kind, matrix=matrix, flow=flow))
    for weight in (None, edge_weight, edge_weight.clone().requires_grad_()):
        graph = torch_sparse.SparseTensor.from_edge_index(
            edge_index.flip(0), weight, (6, 6))
        outputs = layer(x, graph), expected(layer, x, edge_index, weight,
                                            matrix)
        assert_near(*outputs)
    assert_near(
        *(torch.autograd.grad(out.sum(), weight)[0] for out in outputs), 1e-4)
    with pytest.raises(ValueError, match='beside a sparse matrix'):
        layer(x, graph, edge_weight)


@pytest.mark.parametrize('layout', [torch.sparse_coo, torch.sparse_csr])
def test_gradient_reaches_a_sparse_matrix(kind, layout):
    x, *graph = awkward_graph()
    edge_index, edge_weight = coalesce(*graph, sort_by_row=False)
    layer = make_layer(kind)
    edge_weight.requires_grad_()
    given = adj_t(edge_index, edge_weight).coalesce()
    given = given.to_sparse_csr() if layout == torch.sparse_csr else given
    assert_near(*(torch.autograd.grad(out.sum(), edge_weight)[0] for out in (
        layer(x, given), expected(layer, x, edge_index, edge_weight))))


def test_kinds_of_weights(kind, matrix, route):
    x, edge_index, edge_weight = awkward_graph()
    layer = route(make_layer(kind, matrix=matrix))
    for weight in (torch.arange(10), edge_weight[:, None], 0 * edge_weight,
                   edge_weight > 1, edge_weight.double(),
                   edge_weight.bfloat16(), torch.tensor(2.0).expand(10)):
        out = layer(x, edge_index, weight)
        assert out.dtype == torch.float32
        assert_near(out, expected(layer, x, edge_index, weight, matrix))


def test_gradient_is_finite_at_a_zero_degree(kind, matrix, route):
    x, edge_index, _ = awkward_graph()
    weight = torch.nn.Parameter(torch.zeros(10, 1))
    layer = route(make_layer(kind, matrix=matrix))
    layer(x, edge_index, weight).sum().backward()
    assert weight.grad.isfinite().all()


def test_signed_weights(kind):
    x, edge_index, edge_weight = awkward_graph()
    layer = make_layer(kind, matrix='laplacian')
    if kind == 'adaptive':
        layer.gate.degree_weight.data.zero_()
    out = layer(x, edge_index, -edge_weight)
    flipped = make_layer(kind, normalize=False)
    flipped.load_state_dict(layer.state_dict())
    loops = edge_index[1].expand(2, -1)
    extra = {'degree': torch.zeros(6)} if kind == 'adaptive' else {}
    assert_near(out, flipped(x, torch.cat([edge_index, loops], 1),
                             torch.cat([edge_weight, -edge_weight]), **extra))


@pytest.mark.parametrize('out_channels', [2, 5])
def test_batches_of_signals(kind, matrix, route, out_channels):
    _, *graph = awkward_graph()
    x = torch.randn(2, 4, 6, 3, requires_grad=True)
    layer = route(make_layer(kind, 3, out_channels, matrix=matrix))
    outputs = layer(x, *graph), expected(layer, x, *graph, matrix)
    assert_near(*outputs)
    for pair in zip(*(torch.autograd.grad(out.sum(), [x, *layer.parameters()])
                      for out in outputs), strict=True):
        assert_near(*pair, 1e-4)


def test_nodes_in_the_first_dimension(kind, route):
    _, *graph = awkward_graph()
    x, layer = torch.randn(6, 4, 3), route(make_layer(kind, node_dim=0))
    assert_near(layer(x, *graph).transpose(0, 1),
                expected(layer, x.transpose(0, 1), *graph))
    assert_near(layer(x[:, 0], *graph), expected(layer, x[:, 0], *graph))


def graph_with_a_hub():
    """One node with 5000 neighbours, which 16 bits cannot even count."""
    leaves = torch.arange(1, 5001)
    edge_index = to_undirected(torch.stack([leaves, torch.zeros_like(leaves)]))
    return torch.rand(5001, 3) + 1, edge_index


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16])
@pytest.mark.parametrize('name', ['gcn', 'random_walk'])
@pytest.mark.parametrize('autocast', [False, True])
def test_low_precision_around_a_hub(kind, dtype, name, autocast, route):
    x, edge_index = graph_with_a_hub()
    layer = make_layer(kind, num_nodes=5001, matrix=name).to(dtype)
    x = x.to(dtype)
    wanted = layer.double()(x.double(), edge_index)
    route(layer.to(torch.float32 if autocast else dtype))
    with torch.autocast('cpu', dtype, enabled=autocast):
        out = layer(x.float() if autocast else x, edge_index)
    assert out.dtype == (torch.float32 if autocast else dtype)
    assert_near(out, wanted, 2 * torch.finfo(dtype).eps)
    out.float().mean().backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


def test_low_precision_on_pubmed(real_data):
    from torch_geometric.datasets import Planetoid
    data = Planetoid(real_data('Planetoid', 'PubMed'), 'PubMed')[0]
    layer = make_layer('prop', K=4).bfloat16()
    x = torch.randn(data.num_nodes, 3).bfloat16()
    out = layer(x, data.edge_index)
    wanted = layer.double()(x.double(), data.edge_index)
    # One rounding of the shift, which each power compounds, and one of out.
    assert (out - wanted).norm() < torch.finfo(x.dtype).eps * wanted.norm()


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
@pytest.mark.parametrize('bias', [False, True])
def test_autocast_returns_the_dtype_of_gcnconv(dtype, bias):
    x, edge_index, _ = awkward_graph()
    with torch.autocast('cpu', torch.bfloat16):
        assert (TaylorConv(3, 4, bias=bias)(x.to(dtype), edge_index).dtype ==
                GCNConv(3, 4, bias=bias)(x.to(dtype), edge_index).dtype)


def test_batch_of_graphs(kind, matrix):
    graphs = [Data(x=x, edge_index=edge_index, edge_weight=edge_weight,
                   n_id=torch.arange(6))
              for x, edge_index, edge_weight in (awkward_graph(),
                                                 awkward_graph())]
    batch, layer = Batch.from_data_list(graphs), make_layer(
        kind, matrix=matrix)
    extra = {'n_id': batch.n_id} if kind in ('type2', 'node_prop') else {}
    assert_near(
        layer(batch.x, batch.edge_index, batch.edge_weight, **extra),
        torch.cat([expected(layer, g.x, g.edge_index, g.edge_weight, matrix)
                   for g in graphs]))


@pytest.mark.parametrize('num_nodes', [0, 1, 4])
def test_no_edges_and_no_nodes(kind, matrix, route, num_nodes):
    x = torch.randn(num_nodes, 3, requires_grad=True)
    edge_index = torch.empty(2, 0, dtype=torch.long)
    layer = route(make_layer(kind, num_nodes=num_nodes, matrix=matrix))
    for weight in (None, torch.empty(0, requires_grad=True)):
        out = layer(x, edge_index, weight)
        assert_near(out, expected(layer, x, edge_index, weight, matrix))
        out.sum().backward()


def test_output_may_be_changed_in_place(kind):
    x, *graph = awkward_graph()
    layer = make_layer(kind, 3, 2)
    x.requires_grad_()
    assert_near(*(torch.autograd.grad(out.relu_().sum(), x)[0]
                  for out in (layer(x, *graph), expected(layer, x, *graph))))


def test_takes_the_positional_arguments_of_gcnconv():
    x, edge_index, edge_weight = awkward_graph()
    graph = coalesce(edge_index, edge_weight)
    for arguments in [(True, True), (False, False, False),
                      (False, True, None, False, False)]:
        theirs, ours = GCNConv(3, 4, *arguments), TaylorConv(3, 4, *arguments)
        ours.load_state_dict(theirs.state_dict(), strict=False)
        assert_near(ours(x, *graph), theirs(x, *graph))
        for name in ('improved', 'cached', 'add_self_loops', 'normalize'):
            assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.filterwarnings('ignore:Complex modules')
@pytest.mark.parametrize('kind', ['type1', 'type2', 'type3', 'type4', 'prop'])
def test_complex_features(kind, matrix, route):
    _, *graph = awkward_graph()
    x = torch.randn(6, 3, dtype=torch.complex64, requires_grad=True)
    real = make_layer(kind, matrix=matrix)
    layer = route(copy.deepcopy(real).to(x.dtype))
    wanted = torch.complex(
        expected(real, x.real, *graph, matrix),
        expected(real, x.imag, *graph, matrix) -
        expected(real, 0 * x.imag, *graph, matrix))
    outputs = layer(x, *graph), wanted
    torch.testing.assert_close(layer(x.detach().to_sparse(), *graph),
                               outputs[0])
    assert_near(*map(torch.view_as_real, outputs))
    assert_near(*(
        torch.view_as_real(torch.autograd.grad(out.abs().sum(), x)[0])
        for out in outputs), 1e-4)


@pytest.mark.filterwarnings('ignore:Complex modules')
def test_complex_weights_give_the_output_of_gcnconv():
    x, edge_index, _ = awkward_graph()
    x, edge_index = x * (1 + 2j), coalesce(edge_index)
    theirs, ours = GCNConv(3, 4).to(x.dtype), TaylorConv(3, 4).to(x.dtype)
    ours.lin.weight = theirs.lin.weight
    ours.lin.weight.data.normal_()
    torch.testing.assert_close(ours(x, edge_index), theirs(x, edge_index))
    with pytest.raises(ValueError, match='view_as_real'):
        make_layer('adaptive')(x, edge_index)
