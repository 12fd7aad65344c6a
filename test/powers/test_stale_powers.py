import copy

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.loader import NeighborLoader

from reference import assert_near, expected, make_layer, random_graph
from torch_geometric_tgcn.powers import freshness
from torch_geometric_tgcn.transforms import GCNMatrix, Powers, PrecomputePowers


@pytest.fixture
def data():
    x, edge_index, edge_weight = random_graph(30, 200)
    return PrecomputePowers(2)(Data(x, edge_index, edge_weight=edge_weight))


@pytest.fixture
def layer():
    return make_layer('type4')


@pytest.fixture
def wanted(layer, data):
    return expected(layer, data.x, data.edge_index, data.edge_weight, 'gcn')


def setting(key, change):
    def edit(data):
        data[key] = change(data[key])
        return data

    return edit


def one_cell(tensor):
    tensor[1] += 1
    return tensor


@pytest.mark.parametrize('edit, what', [
    (T.NormalizeFeatures(), 'features'), (T.Constant(), 'features'),
    (setting('x', one_cell), 'features'), (T.ToUndirected(), 'edges'),
    (T.AddSelfLoops(), 'edges'), (T.GCNNorm(), 'edges'),
    (setting('edge_weight', one_cell), 'edges'),
    (setting('edge_weight', lambda weight: None), 'edges'),
    (setting('edge_index', lambda edges: edges.flip(0)), 'edges'),
    (lambda data: data.edge_subgraph(torch.arange(1, 200)), 'edges'),
    (T.Compose([T.AddSelfLoops(), T.ToSparseTensor()]), 'edges'),
    (T.Compose([T.AddSelfLoops(), GCNMatrix()]), 'edges')])
def test_an_edit_is_refused(data, layer, edit, what, tmp_path):
    layer.forward_precomputed(data.powers)
    new = edit(data)
    for use in (layer.forward_precomputed, list,
                lambda powers: layer.forward_precomputed(powers.cpu(), [5]),
                lambda powers: powers.save(tmp_path / 'powers')):
        with pytest.raises(ValueError, match=f'{what} have changed'):
            use(new.powers)
    assert torch.equal(
        PrecomputePowers(1, normalize=False)(new).powers[0], new.x)


@pytest.mark.parametrize('change', [
    Data.clone, copy.deepcopy, T.RemoveDuplicatedEdges(), Data.sort,
    GCNMatrix(), T.ToSparseTensor(), T.ToSparseTensor(layout=torch.sparse_csr),
    T.RandomNodeSplit(num_val=5, num_test=5),
    lambda data: Batch.from_data_list([data, data])[1],
    setting('x', torch.Tensor.to_sparse_csr),
    setting('x', torch.Tensor.double), setting('x', lambda x: None),
    setting('edge_index', torch.Tensor.int),
    setting('edge_index', lambda edges: None)])
def test_another_form_of_the_same_graph_is_served(data, layer, wanted, change):
    assert_near(layer.forward_precomputed(change(data).powers), wanted)


def test_an_edited_copy_leaves_the_original_alone(data, layer, wanted):
    with pytest.raises(ValueError, match='changed'):
        layer.forward_precomputed(T.NormalizeFeatures()(data).powers)
    assert_near(layer.forward_precomputed(data.powers), wanted)


@pytest.mark.parametrize('size', [12, 30])
def test_a_subgraph_takes_the_whole_graphs_ids(data, layer, wanted, size):
    ids = torch.randperm(30)[:size]
    part = data.subgraph(ids)
    assert_near(layer.forward_precomputed(part.powers, ids), wanted[ids])
    for own in (None, slice(3), torch.arange(size) < 3):
        with pytest.raises(ValueError, match='mask|whole graph'):
            layer.forward_precomputed(part.powers, own)
    with pytest.raises(ValueError, match='PrecomputePowers'):
        layer.forward_precomputed(T.NormalizeFeatures()(part).powers, ids)


def test_a_subgraphs_own_ids_are_refused(data, layer):
    with pytest.raises(ValueError, match='does not hold.*n_id'):
        layer.forward_precomputed(data.subgraph(torch.arange(9, 20)).powers,
                                  [0, 10])


@pytest.mark.parametrize('size, workers', [(4, 0), (30, 0), (4, 1)])
def test_sampled_batches(torch_sparse, data, layer, wanted, size, workers):
    for batch in NeighborLoader(data, [2], batch_size=size,
                                num_workers=workers):
        assert_near(layer.forward_precomputed(batch.powers, batch.n_id),
                    wanted[batch.n_id])


def test_stored_powers_know_their_graph(data, layer, wanted, tmp_path):
    InMemoryDataset.save([data], str(tmp_path / 'data.pt'))
    dataset = InMemoryDataset()
    dataset.load(str(tmp_path / 'data.pt'))
    data.powers.save(tmp_path / 'powers')
    data.powers = Powers.load(tmp_path / 'powers')
    for graph in (dataset[0], data):
        assert_near(layer.forward_precomputed(graph.powers), wanted)
        with pytest.raises(ValueError, match='edges have changed'):
            layer.forward_precomputed(T.ToUndirected()(graph).powers)


def test_a_graph_is_compared_once_and_not_kept(data, layer, monkeypatch):
    sizes, compare = [], freshness._compare
    monkeypatch.setattr(freshness, '_compare', lambda graph, *args: (
        sizes.append(graph.num_nodes) or compare(graph, *args)))
    before = set(freshness._KNOWN)
    for ids in torch.arange(30).split(10):
        layer.forward_precomputed(copy.copy(data).to('cpu').powers, ids)
        layer.forward_precomputed(data.subgraph(ids).powers, ids)
    assert sizes == [30, 10, 10, 10]
    assert len(set(freshness._KNOWN) - before) == 1


def test_a_compiled_read_is_compared_too(data):
    first = torch.compile(lambda graph: graph.powers[0] + 1, backend='eager')
    assert torch.equal(first(data), data.x + 1)
    data.x[3] += 1
    with pytest.raises(ValueError, match='features have changed'):
        first(data)


def test_inference_mode(data, layer, wanted):
    with torch.inference_mode():
        assert_near(layer.forward_precomputed(data.clone().powers), wanted)


def test_other_uses_of_the_name_are_untouched():
    data = Data()
    assert not hasattr(data, 'powers')
    data.powers = [1, 2]
    assert data.powers == [1, 2]
    del data.powers
    assert 'powers' not in data
