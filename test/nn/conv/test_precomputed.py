from functools import partial

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch.nn.utils import prune
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GCNConv

import torch_geometric_tgcn as tgcn
from reference import (
    assert_near,
    awkward_graph,
    dense_matrix,
    expected,
    make_layer,
)
from torch_geometric_tgcn.transforms import (
    GCNMatrix,
    PageRankMatrix,
    Powers,
    RandomWalkMatrix,
)


@pytest.fixture
def data():
    x, edge_index, edge_weight = awkward_graph()
    return Data(x=x, edge_index=edge_index, edge_weight=edge_weight)


def on_graph(layer, data, matrix='gcn'):
    return expected(layer, data.x, data.edge_index, data.edge_weight, matrix)


class Scaled(RandomWalkMatrix):
    def __init__(self, factor):
        self.factor = factor

    def weights(self, *graph):
        edge_index, weight, diagonal = super().weights(*graph)
        return edge_index, self.factor * weight, diagonal


def test_stores_the_powers(data, matrix):
    powers = Powers.compute(data, 3, matrix)
    P = dense_matrix(matrix, data.edge_index, data.edge_weight, 6)
    assert len(powers) == 4
    for k, power in enumerate(powers):
        assert_near(power, P.matrix_power(k) @ data.x.double())


@pytest.mark.parametrize('K', [0, 1, 3])
def test_values_and_gradients(data, kind, matrix, K):
    layer = make_layer(kind, K=min(K, 1) if kind == 'node_prop' else K,
                       matrix=matrix)
    rows = torch.tensor([4, 1, 1, 5, 0])
    out = layer.forward_precomputed(
        Powers.compute(data, 3, matrix), rows)
    wanted = on_graph(layer, data, matrix)[rows]
    assert_near(out, wanted)
    for pair in zip(*(torch.autograd.grad(y.square().sum(),
                                          list(layer.parameters()),
                                          materialize_grads=True)
                      for y in (out, wanted)), strict=True):
        assert_near(*pair, 1e-4)


def test_alpha_learns_from_zero(data):
    layer = tgcn.SharedTaylorConv(3, 4, K=3)
    out = layer.forward_precomputed(Powers.compute(data, 3))
    assert_near(*(torch.autograd.grad(y.sum(), layer.raw_alpha)[0]
                  for y in (out, on_graph(layer, data))))


@pytest.mark.parametrize('rows', [
    [3, 0], [], slice(1, 4), slice(4, 2), slice(None, None, 2),
    torch.arange(6) > 3, torch.tensor([2, 1], dtype=torch.int32)])
def test_ways_to_name_rows(data, kind, rows):
    layer, powers = make_layer(kind, K=1), Powers.compute(data, 1)
    assert_near(layer.forward_precomputed(powers, rows),
                on_graph(layer, data)[rows])


def test_a_byte_mask_is_a_mask(data):
    powers = Powers.compute(data, 1)
    assert powers.node_ids((torch.arange(6) > 3).byte()).tolist() == [4, 5]


@pytest.mark.parametrize('rows, message', [
    ([6], 'too large'), ([-1], 'negative'), ([0.5], 'integer ids'),
    ([True], 'mask over the 6'), ([[0]], 'shape')])
def test_bad_rows(data, rows, message):
    with pytest.raises((ValueError, IndexError), match=message):
        make_layer('type1').forward_precomputed(
            Powers.compute(data, 1), rows)


def test_without_normalize_any_matrix_serves(data, kind):
    layer = make_layer(kind, K=1, normalize=False)
    written = RandomWalkMatrix()(data)
    with_degree_alone = written.clone()
    del with_degree_alone.diagonal, with_degree_alone.num_entries
    forms = (written, with_degree_alone, T.ToSparseTensor()(written),
             T.ToSparseTensor(remove_edge_index=False)(written))
    for powers in (Powers.compute(data, 1, 'random_walk'), *(
            Powers.compute(form, 1, normalize=False) for form in forms)):
        assert_near(layer.forward_precomputed(powers),
                    on_graph(layer, data, 'random_walk'))


def test_formats_flow_lazy_width_and_dtypes(data):
    flow = {'flow': 'target_to_source'}
    adj_t = torch.sparse_coo_tensor(data.edge_index.flip(0), data.edge_weight,
                                    (6, 6))
    powers = Powers.compute(Data(x=data.x.to_sparse_csr(), adj_t=adj_t), 2,
                            **flow)
    layer = make_layer('type4', in_channels=-1, **flow)
    assert_near(layer.forward_precomputed(powers), on_graph(layer, data))
    with torch.autocast('cpu'):
        assert_near(layer.forward_precomputed(powers), on_graph(layer, data),
                    3e-2)
    assert layer.double().forward_precomputed(powers).dtype == torch.float64


@pytest.mark.parametrize('build, message', [
    (lambda: make_layer('type4', K=3), 'order 2, which is too low'),
    (lambda: make_layer('type1', matrix='laplacian'), 'GCNMatrix.*Laplacian'),
    (lambda: make_layer('type1', improved=True), 'improved=True'),
    (lambda: make_layer('type1', flow='target_to_source'), 'flow'),
    (lambda: make_layer('node_prop', K=2), 'first order only'),
    (lambda: make_layer('type2', num_nodes=7), 'beta holds 7'),
    (lambda: make_layer('type1', in_channels=5), '3 features'),
    (lambda: tgcn.TaylorProp(1, theta=torch.ones(2, 5)), '3 features'),
    (lambda: tgcn.TaylorConv.from_gcn(GCNConv(3, 4)), 'converted'),
    (lambda: make_layer('type1', matrix=Scaled(
        torch.nn.Parameter(torch.ones(())))), 'learnable'),
])
def test_refuses_what_would_be_wrong(data, build, message):
    with pytest.raises(ValueError, match=message):
        build().forward_precomputed(Powers.compute(data, 2))


@pytest.mark.parametrize('make, same, other', [
    (Scaled, 2, 3), (lambda value: Scaled(torch.tensor(value)), 2.0, 3.0),
    (lambda value: with_option({'table': np.eye(99)[50].repeat(99) * value}),
     2, 3),
    (lambda value: with_option(partial(torch.pow, exponent=value)), 2, 3),
    (PageRankMatrix, 0.2, 0.3)])
def test_a_matrix_is_known_by_its_options(data, make, same, other):
    powers = Powers.compute(data, 1, make(same))
    layer = make_layer('type1', matrix=make(same)).eval()
    assert_near(layer.forward_precomputed(powers),
                layer(data.x, data.edge_index, data.edge_weight))
    with pytest.raises(ValueError, match='of the matrix'):
        make_layer('type1', matrix=make(other)).forward_precomputed(powers)


@pytest.mark.parametrize('method', ['message', 'forward'])
def test_a_replaced_step_is_not_skipped(data, method):
    def message(self, x_j):
        return x_j.relu()

    layer = type('Custom', (tgcn.TaylorConv, ), {method: message})(3, 4)
    with pytest.raises(ValueError, match='replaces a step'):
        layer.forward_precomputed(Powers.compute(data, 1))


def test_a_hook_on_the_messages_is_not_skipped(data):
    layer = tgcn.TaylorConv(3, 4)
    layer.register_message_forward_hook(lambda _, inputs, out: out.relu())
    with pytest.raises(ValueError, match='hook'):
        layer.forward_precomputed(Powers.compute(data, 1))


@pytest.mark.parametrize('change', [
    lambda conv: conv.register_forward_hook(lambda _, __, out: out + 1),
    lambda conv: conv.lin.register_forward_hook(lambda _, __, h: h.relu()),
    lambda conv: conv.lin.register_forward_pre_hook(lambda _, x: x[0].relu()),
    lambda conv: setattr(conv, 'lin', torch.nn.Linear(3, 4)),
    lambda conv: setattr(conv.lin, 'forward', torch.relu)])
def test_weights_that_may_not_commute_are_refused(data, change):
    layer = tgcn.TaylorConv(3, 4)
    change(layer)
    with pytest.raises(ValueError, match='on the graph'):
        layer.forward_precomputed(Powers.compute(data, 1))


def test_pruned_weights_serve(data):
    layer = make_layer('type1')
    prune.l1_unstructured(layer.lin, 'weight', 0.5)
    assert_near(layer.forward_precomputed(Powers.compute(data, 1)),
                on_graph(layer, data))


@pytest.mark.parametrize('kernel, dtype, right, refused', [
    (tgcn.spectral.heat(2), torch.float32, [6, 12, 40], []),
    (tgcn.spectral.heat(10), torch.float32, [], [20, 32]),
    (tgcn.spectral.heat(10), torch.float64, [20, 32], []),
    (tgcn.spectral.pagerank(), torch.float32, [], [50, 100]),
    (tgcn.spectral.pagerank(), torch.float64, [], [50])])
def test_terms_that_cancel_give_the_right_value_or_raise(
        kernel, dtype, right, refused):
    data = KarateClub()[0]
    data.x = torch.randn(34, 4, dtype=dtype)
    for K in right + refused:
        layer = tgcn.TaylorProp.from_kernel(kernel, K).to(dtype)
        powers = Powers.compute(data, K, 'normalized_laplacian')
        if K in right:
            assert_near(layer.forward_precomputed(powers), expected(
                layer, data.x, data.edge_index, None, 'normalized_laplacian'),
                1e-4)
        else:
            with pytest.raises(ValueError, match='cancel'):
                layer.forward_precomputed(powers)


def test_16_bits_in_and_out(data, kind):
    layer, powers = make_layer(kind, K=1), Powers.compute(data, 1)
    out = layer.bfloat16().forward_precomputed(powers)
    assert out.dtype == torch.bfloat16
    assert_near(out, on_graph(layer, data), 3e-2)


def test_given_weights_are_not_taken_for_the_adjacency(data):
    powers = Powers.compute(GCNMatrix()(data), 1, normalize=False)
    with pytest.raises(ValueError, match='given weights'):
        make_layer('type1', matrix='adjacency').forward_precomputed(powers)


def with_option(option):
    matrix = Scaled(1)
    matrix.option = option
    return matrix


def test_a_lambda_is_not_taken_for_another(data):
    powers = Powers.compute(data, 1, with_option(lambda w: 2 * w))
    layer = make_layer('type1', matrix=with_option(lambda w: 3 * w))
    with pytest.raises(ValueError, match='cannot be compared'):
        layer.forward_precomputed(powers)


def test_bad_input(data):
    with pytest.raises(ValueError, match='non-negative integer'):
        Powers.compute(data, -1)
    for written in (GCNMatrix()(data), T.ToSparseTensor()(GCNMatrix()(data))):
        with pytest.raises(ValueError, match='normalise again'):
            Powers.compute(written, 1)
    with pytest.raises(ValueError, match='needs.*a graph'):
        Powers.compute(Data(x=data.x), 1)
    with pytest.raises(ValueError, match='data.x'):
        Powers.compute(Data(edge_index=data.edge_index), 1)
    with pytest.raises(ValueError, match='view_as_real'):
        Powers.compute(Data(x=1j * data.x, edge_index=data.edge_index), 1)
    with pytest.raises(ValueError, match='flow'):
        Powers.compute(data, 1, flow='sideways')
    with pytest.raises(ValueError, match='overflows'):
        Powers.compute(data, 300, 'laplacian')
    with pytest.raises(TypeError, match='Powers.compute'):
        make_layer('type1').forward_precomputed(data.x)
