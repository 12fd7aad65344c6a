"""Whether a graph is the one that some powers were computed from."""
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data

from reference import random_graph
from torch_geometric_tgcn.transforms import Powers


@pytest.fixture
def data():
    x, edge_index, edge_weight = random_graph(30, 200)
    return Data(x, edge_index, edge_weight=edge_weight)


@pytest.fixture(params=['computed', 'loaded'])
def powers(data, request, tmp_path):
    powers = Powers.compute(data, 2)
    powers.save(tmp_path / 'file')
    return (powers if request.param == 'computed' else
            Powers.load(tmp_path / 'file'))


def setting(key, change):
    def edit(data):
        data[key] = change(data[key])
        return data

    return edit


def through_numpy(tensor):
    tensor.numpy()[1] += 1
    return tensor


@pytest.mark.parametrize('edit, what', [
    (T.NormalizeFeatures(), 'features'), (T.Constant(), 'features'),
    (setting('x', through_numpy), 'features'),
    (lambda data: data.subgraph(torch.randperm(30)), 'features'),
    (lambda data: data.subgraph(torch.arange(12)), 'features'),
    (T.ToUndirected(), 'edges'), (T.AddSelfLoops(), 'edges'),
    (T.GCNNorm(), 'edges'), (setting('edge_weight', through_numpy), 'edges'),
    (setting('edge_weight', lambda weight: None), 'edges'),
    (setting('edge_weight', lambda weight: weight * torch.nan), 'edges'),
    (setting('edge_index', lambda edges: edges.flip(0)), 'edges'),
    (lambda data: data.edge_subgraph(torch.arange(1, 200)), 'edges'),
    (T.Compose([T.AddSelfLoops(), T.ToSparseTensor()]), 'edges')])
def test_another_graph_is_refused(data, powers, edit, what):
    with pytest.raises(ValueError, match=f'from other {what}'):
        powers.check(edit(data))


@pytest.mark.parametrize('change', [
    Data.clone, T.RemoveDuplicatedEdges(), Data.sort, T.ToSparseTensor(),
    T.ToSparseTensor(layout=torch.sparse_csr),
    setting('x', torch.Tensor.to_sparse_csr),
    setting('x', torch.Tensor.double),
    setting('edge_index', torch.Tensor.int)])
def test_another_form_of_the_same_graph_passes(data, powers, change):
    assert powers.check(change(data)) is None


def test_the_graph_and_its_powers_share_nothing(data):
    before = data.clone()
    powers = Powers.compute(data, 2)
    assert data.keys() == before.keys()
    data.x += 1
    assert powers[0].equal(before.x)
