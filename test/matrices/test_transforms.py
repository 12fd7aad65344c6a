import pytest
import torch
from torch_geometric import EdgeIndex, nn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import Compose, GCNNorm, ToUndirected

from reference import (
    adjacency,
    assert_near,
    awkward_graph,
    dense_matrix,
    dense_output,
    expected,
    make_layer,
    use_edge_route,
)
from torch_geometric_tgcn import TaylorConv
from torch_geometric_tgcn import transforms as T
from torch_geometric_tgcn.matrices.writer import refuse_second_normalisation

TRANSFORMS = {
    'gcn': T.GCNMatrix(),
    'adjacency': T.AdjacencyMatrix(),
    'random_walk': T.RandomWalkMatrix(),
    'pagerank': T.PageRankMatrix(top_k=100),
    'laplacian': T.LaplacianMatrix(),
    'normalized_laplacian': T.LaplacianMatrix(normalized=True),
}


class Lazy(T.RepresentingMatrix):
    """Stays with the given probability, and else follows edges backwards."""
    def __init__(self, stay):  # No `super().__init__()`, as in a transform.
        self.stay = stay

    def weights(self, edge_index, edge_weight, num_nodes):
        return (edge_index.flip(0), (1 - self.stay) * edge_weight,
                self.stay * edge_weight.new_ones(num_nodes))


def lazy_matrix(stay, edge_index, edge_weight):
    A = adjacency(edge_index, edge_weight, 6)
    return (1 - stay) * A.T + stay * torch.eye(6)


@pytest.fixture
def data():
    x, edge_index, edge_weight = awkward_graph()
    return Data(x=x, edge_index=edge_index, edge_weight=edge_weight)


def test_writes_the_matrix_and_leaves_its_input(matrix, data):
    before = data.clone()
    out = TRANSFORMS[matrix](data)
    assert_near(adjacency(out.edge_index, out.edge_weight, 6),
                dense_matrix(matrix, data.edge_index, data.edge_weight, 6))
    assert_near(out.degree,
                adjacency(data.edge_index, data.edge_weight, 6).sum(dim=1))
    assert sorted(data.keys()) == sorted(before.keys())
    assert all(torch.equal(value, before[key]) for key, value in data)


def test_transform_feeds_a_layer(kind, matrix, data):
    layer = make_layer(kind, normalize=False)
    out = TRANSFORMS[matrix](data)
    extra = {'degree': out.degree} if kind == 'adaptive' else {}
    assert_near(layer(out.x, out.edge_index, out.edge_weight, **extra),
                expected(layer, data.x, data.edge_index, data.edge_weight,
                         matrix))


def test_agrees_with_gcnnorm_in_a_pipeline(data):
    data.edge_index = EdgeIndex(data.edge_index)
    ours, theirs = (Compose([ToUndirected(), transform])(data)
                    for transform in (T.GCNMatrix(), GCNNorm()))
    assert_near(adjacency(ours.edge_index, ours.edge_weight, 6),
                adjacency(theirs.edge_index.as_subclass(torch.Tensor),
                          theirs.edge_weight, 6))


@pytest.mark.parametrize('num_nodes', [0, 3])
def test_no_edges(matrix, num_nodes):
    edge_index = torch.empty(2, 0, dtype=torch.long)
    out = TRANSFORMS[matrix](Data(edge_index=edge_index, num_nodes=num_nodes))
    assert_near(adjacency(out.edge_index, out.edge_weight, num_nodes),
                dense_matrix(matrix, edge_index, None, num_nodes))


def test_float64_features_get_float64_weights(data):
    data.x = data.x.double()
    assert T.GCNMatrix()(data).edge_weight.dtype == torch.float64


def test_edge_attributes_stay_aligned(data):
    data.edge_attr = torch.randn(10, 2)
    data.edge_type = torch.arange(1, 11)
    data.edge_label_index = data.edge_index.flip(0)
    data.edge_label = torch.ones(10)
    out = T.GCNMatrix()(data)
    assert out.num_edges == 14
    assert torch.equal(out.edge_index[:, :10], data.edge_index)
    assert torch.equal(out.edge_attr,
                       torch.cat([data.edge_attr, torch.zeros(4, 2)]))
    assert out.edge_type.tolist() == [*range(1, 11), 0, 0, 0, 0]
    assert out.edge_label is data.edge_label
    assert out.edge_label_index is data.edge_label_index


def test_node_attributes_are_left_where_the_counts_agree():
    ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
    out = T.GCNMatrix()(Data(x=torch.ones(3, 2), y=torch.arange(3),
                             edge_index=ring, edge_attr=torch.ones(3)))
    assert (len(out.x), len(out.y), len(out.edge_attr)) == (3, 3, 6)


def test_attributes_that_cannot_follow_are_refused(data):
    data.edge_attr = torch.randn(10, 2)
    with pytest.raises(ValueError, match='edge_attr'):
        T.PageRankMatrix(top_k=2)(data)
    data.edge_names = list('abcdefghij')
    with pytest.raises(ValueError, match='edge_names'):
        T.GCNMatrix()(data)


def test_other_containers_are_refused():
    with pytest.raises(TypeError, match='to_homogeneous'):
        T.GCNMatrix()(HeteroData())
    with pytest.raises(ValueError, match='ToSparseTensor'):
        T.GCNMatrix()(Data(adj_t=torch.eye(2).to_sparse()))


@pytest.mark.parametrize('route', [lambda layer: layer, use_edge_route])
def test_own_matrix_as_option_and_as_transform(kind, data, route):
    own = Lazy(0.3)
    layer = route(make_layer(kind, matrix=own))
    degree = adjacency(data.edge_index, data.edge_weight, 6).sum(dim=1)
    for own.stay in (0.3, 0.6):  # Its state may change between calls.
        P = lazy_matrix(own.stay, data.edge_index, data.edge_weight)
        assert_near(layer(data.x, data.edge_index, data.edge_weight),
                    dense_output(layer, data.x, P, degree))
        out = own(data)
        assert_near(adjacency(out.edge_index, out.edge_weight, 6), P)


def test_own_matrix_can_learn(data):
    stay = torch.nn.Parameter(torch.tensor(0.3))
    layer = make_layer('type3', matrix=Lazy(stay))
    assert 'matrix.stay' in layer.state_dict()
    out = layer(data.x, data.edge_index, data.edge_weight)
    P = lazy_matrix(stay, data.edge_index, data.edge_weight)
    wanted = dense_output(layer, data.x, P, None)
    assert_near(*(torch.autograd.grad(value.square().sum(), stay)[0]
                  for value in (out, wanted)))


@pytest.mark.parametrize('spoil, error, message', [
    (lambda e, w, d: (e, w[1:], d), ValueError, 'must return'),
    (lambda e, w, d: (e, w, None), ValueError, 'must return'),
    (lambda e, w, d: (e, w / 0, d), ValueError, 'not finite'),
    (lambda e, w, d: (e + 6, w, d), IndexError, 'too large'),
])
def test_own_matrix_is_checked(data, spoil, error, message):
    class Broken(T.AdjacencyMatrix):
        def weights(self, *args):
            return spoil(*super().weights(*args))

    with pytest.raises(error, match=message):
        Broken()(data)
    with pytest.raises(error, match=message):
        TaylorConv(3, 4, matrix=Broken())(data.x, data.edge_index)


def test_graph_attributes_are_never_padded():
    data = Data(x=torch.ones(2, 3), edge_index=torch.tensor([[0], [1]]),
                y=torch.tensor([7]))
    assert T.GCNMatrix()(data).y.tolist() == [7]
    data.energy = torch.ones(1)
    with pytest.raises(ValueError, match='energy'):
        T.GCNMatrix()(data)


def test_no_stale_view_of_the_old_edges_remains(data):
    batch = Batch.from_data_list([data, data])
    out = T.GCNMatrix()(batch)
    assert (out.num_edges, out.num_graphs, batch[1].num_edges) == (28, 2, 10)
    with pytest.raises(RuntimeError, match='Cannot reconstruct'):
        out.to_data_list()
    data.adj_t = torch.eye(6).to_sparse()
    with pytest.raises(ValueError, match='ToSparseTensor'):
        T.GCNMatrix()(data)


def test_own_matrix_is_reset():
    class Learned(Lazy):
        def reset_parameters(self):
            self.stay = 0.5

    layer = make_layer('type1', matrix=Learned(0.5))
    layer.matrix.stay = 9
    layer.reset_parameters()
    assert layer.matrix.stay == 0.5


def test_a_second_transform_has_to_be_meant(matrix, data):
    ready = T.GCNMatrix()(data)
    with pytest.raises(ValueError, match='normalise again.*data.diagonal'):
        TRANSFORMS[matrix](ready)
    del ready.diagonal
    out = TRANSFORMS[matrix](ready)
    assert_near(adjacency(out.edge_index, out.edge_weight, 6),
                dense_matrix(matrix, ready.edge_index, ready.edge_weight, 6))


@pytest.mark.parametrize('layer', [TaylorConv, nn.GCNConv, nn.SGConv])
def test_layers_that_would_normalise_again_are_named(data, layer):
    model = torch.nn.ModuleList([
        TaylorConv(3, 3, normalize=False), nn.GCNConv(3, 3, normalize=False),
        nn.SAGEConv(3, 3, normalize=True)])
    refuse_second_normalisation(model, T.GCNMatrix()(data), 'a test')
    model.append(layer(3, 3))
    refuse_second_normalisation(model, data, 'a test')
    with pytest.raises(ValueError, match=f"'{layer.__name__}' in a test"):
        refuse_second_normalisation(model, T.GCNMatrix()(data), 'a test')


@pytest.mark.parametrize('transform', [
    T.GCNMatrix(), lambda data: T.Powers.compute(data, 1) and data])
def test_one_column_of_edge_attr_is_not_passed_over(data, transform):
    data.edge_attr = data.pop('edge_weight')[:, None]
    with pytest.raises(ValueError, match='whether these are weights'):
        transform(data)
    data.edge_weight = data.edge_attr
    assert torch.equal(transform(data).edge_attr[:10], data.edge_attr)


@pytest.mark.filterwarnings('ignore:Unable to accurately infer')
def test_a_stray_index_is_refused(matrix):
    with pytest.raises(ValueError, match='1000000000.*num_nodes'):
        TRANSFORMS[matrix](Data(edge_index=torch.tensor([[0], [10**9]])))


def test_many_isolated_nodes_can_be_stated():
    count = 2 * 10**6
    edge_index = torch.tensor([[0], [count - 1]])
    for size in ({'num_nodes': count}, {'x': torch.empty(count, 0)}):
        out = T.RandomWalkMatrix()(Data(edge_index=edge_index, **size))
        assert len(out.degree) == count
