import itertools

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB

import torch_geometric_tgcn as tgcn
from reference import (
    MATRICES,
    adjacency,
    assert_near,
    awkward_graph,
    dense_matrix,
    dense_output,
    make_layer,
    random_graph,
)
from torch_geometric_tgcn import transforms
from torch_geometric_tgcn.transforms import RescaleSampled

SPARSE_MATRICES = {
    'gcn': transforms.GCNMatrix(),
    'adjacency': transforms.AdjacencyMatrix(),
    'random_walk': transforms.RandomWalkMatrix(),
    'laplacian': transforms.LaplacianMatrix(),
    'normalized_laplacian': transforms.LaplacianMatrix(normalized=True),
    'neighbor': transforms.NeighborMatrix(),
    'top_k': transforms.PageRankMatrix(top_k=3),
}


def as_data(x, edge_index, edge_weight):
    return Data(x=x, edge_index=edge_index, edge_weight=edge_weight)


def matrix_of(data):
    return adjacency(data.edge_index, data.edge_weight, data.num_nodes)


def keeping(data, edges):
    batch = data.clone()
    batch.edge_index = data.edge_index[:, edges]
    batch.edge_weight = data.edge_weight[edges]
    return batch


@pytest.mark.parametrize('name', SPARSE_MATRICES)
@pytest.mark.parametrize('transform', [None, RescaleSampled()])
def test_all_neighbours_are_exact(torch_sparse, kind, name, transform):
    raw = as_data(*random_graph(60, 120))
    data = SPARSE_MATRICES[name](raw)
    layer = make_layer(kind, num_nodes=60, normalize=False)
    P = matrix_of(data) if name not in MATRICES else dense_matrix(
        name, raw.edge_index, raw.edge_weight, 60)
    wanted = dense_output(layer, data.x, P, matrix_of(raw).sum(dim=1))
    key = {'type2': 'n_id', 'node_prop': 'n_id', 'adaptive': 'degree'}

    for batch in NeighborLoader(data, [-1] * layer.num_hops, batch_size=9,
                                shuffle=True, transform=transform):
        extra = {key[kind]: batch[key[kind]]} if kind in key else {}
        out = layer(batch.x, batch.edge_index, batch.edge_weight, **extra)
        seeds = batch.n_id[:batch.batch_size]
        assert_near(out[:len(seeds)], wanted[seeds])


def test_a_model_needs_its_num_hops(torch_sparse):
    data = transforms.GCNMatrix()(as_data(*random_graph(300, 900)))
    model = tgcn.TaylorGCN(3, 8, 2, conv=tgcn.FullTaylorConv, normalize=False)
    wanted = model(data.x, data.edge_index, data.edge_weight)[:5]
    for hops in (model.num_hops, model.num_hops - 1):
        batch = NeighborLoader(data, [-1] * hops)(list(range(5)))
        out = model(batch.x, batch.edge_index, batch.edge_weight)[:5]
        assert torch.allclose(out, wanted, atol=1e-6) == (hops == 4)


@pytest.mark.parametrize('name', [m for m in MATRICES if m != 'pagerank'])
@pytest.mark.parametrize('count', [1, 2, 3])
@pytest.mark.parametrize('replace', [False, True])
def test_the_mean_over_all_draws_is_the_row(name, count, replace):
    raw = as_data(*awkward_graph())
    data = SPARSE_MATRICES[name](raw)
    P = dense_matrix(name, raw.edge_index, raw.edge_weight, 6)
    for node in range(6):
        row = (data.edge_index[1] == node).nonzero().flatten().tolist()
        draws = (itertools.product(row, repeat=count) if replace and row else
                 itertools.combinations(row, min(count, len(row))))
        estimates = torch.stack([
            matrix_of(RescaleSampled()(keeping(data, list(draw))))
            for draw in draws])
        assert_near(estimates[:, node].mean(dim=0), P[node])
        for estimate in estimates:
            assert_near(estimate.diagonal(), P.diagonal())


@pytest.mark.parametrize('name', ['gcn', 'laplacian'])
@pytest.mark.parametrize('count', [1, 2, 9])
def test_edited_weights_are_estimated(name, count):
    data = SPARSE_MATRICES[name](as_data(*awkward_graph()))
    data.edge_weight = data.edge_weight * torch.randn(data.num_edges)
    for node in range(6):
        row = (data.edge_index[1] == node).nonzero().flatten().tolist()
        batches = [RescaleSampled()(keeping(data, list(draw))) for draw in
                   itertools.combinations(row, min(count, len(row)))]
        for each in (batches, map(RescaleSampled(), batches)):
            assert_near(sum(map(matrix_of, each))[node] / len(batches),
                        matrix_of(data)[node])


def test_a_graph_stored_without_loop_weight():
    data = transforms.LaplacianMatrix()(as_data(*awkward_graph()))
    del data.loop_weight
    batch = RescaleSampled()(keeping(data, [0]))
    assert_near(matrix_of(batch).diagonal(), matrix_of(data).diagonal())


@pytest.fixture
def ready():
    return transforms.GCNMatrix()(as_data(*random_graph(200, 600)))


@pytest.mark.parametrize('fan_out', [[2], [3, 2], [-1, 1]])
@pytest.mark.parametrize('kind', ['bidirectional', 'induced'])
def test_another_subgraph_type_is_refused(torch_sparse, ready, kind, fan_out):
    with pytest.raises(ValueError, match='subgraph_type'):
        NeighborLoader(ready, fan_out, subgraph_type=kind, replace=True,
                       transform=RescaleSampled())(list(range(32)))


@pytest.mark.parametrize('edit', [
    lambda data: data.subgraph(torch.arange(150)),
    lambda data: keeping(data, torch.rand(data.num_edges) < 0.8),
    lambda data: keeping(data, torch.arange(900) % data.num_edges)])
def test_edited_edges_are_refused(torch_sparse, ready, edit):
    with pytest.raises(ValueError, match='after any change to the edges'):
        NeighborLoader(edit(ready), [-1],
                       transform=RescaleSampled())(list(range(32)))


@pytest.mark.skipif(WITH_PYG_LIB, reason='pyg-lib draws uniformly')
def test_the_uneven_draws_of_torch_sparse_are_refused(torch_sparse, ready):
    with pytest.raises(ValueError, match='replace=True'):
        NeighborLoader(ready, [3], transform=RescaleSampled())(list(range(32)))


@pytest.mark.parametrize('name', ['gcn', 'random_walk'])
@pytest.mark.parametrize('replace', [False, True])
@pytest.mark.parametrize('fan_out', [[3, 1, 2], [-1, 2], [2, 0], [2, -1]])
def test_uniform_draws_pass(torch_sparse, monkeypatch, name, replace, fan_out):
    data = SPARSE_MATRICES[name](as_data(*random_graph(60, 150)))
    options = {'batch_size': 7, 'replace': replace}
    seeds = torch.randperm(60) if WITH_PYG_LIB else torch.randint(60, (50, ))
    batches = [*NeighborLoader(data, fan_out, seeds, **options)]
    for mode in ('binary', 'triplet'):
        batches += LinkNeighborLoader(data, fan_out, neg_sampling=mode,
                                      **options)
    # Both samplers draw as many entries.
    monkeypatch.setattr('torch_geometric.typing.WITH_PYG_LIB', True)
    for batch in map(RescaleSampled(), batches):
        same_node = batch.n_id[:, None] == batch.n_id
        assert_near((matrix_of(batch) * same_node).sum(dim=1),
                    matrix_of(data).diagonal()[batch.n_id])


@pytest.mark.parametrize('count', [1, 3])
def test_the_loaders_estimate_is_unbiased(torch_sparse, count):
    raw = as_data(*random_graph(20, 160))
    wanted = dense_matrix('gcn', raw.edge_index, raw.edge_weight,
                          20) @ raw.x.double()

    def largest_z_score(transform):
        # torch-sparse draws uniformly only with replacement.
        loader = NeighborLoader(transforms.GCNMatrix()(raw), [count],
                                replace=not WITH_PYG_LIB, transform=transform)
        batches = (loader(list(range(20))) for _ in range(600))
        draws = torch.stack([matrix_of(b) @ b.x.double() for b in batches])
        error = draws.std(dim=0) / len(draws)**0.5 + 1e-6
        return ((draws.mean(dim=0) - wanted) / error).abs().max()

    assert largest_z_score(RescaleSampled()) < 4 < 10 < largest_z_score(None)


def test_other_attributes_stay_aligned(torch_sparse):
    raw = as_data(*random_graph(12, 14))
    raw.edge_attr = raw.edge_index.t() + 1
    data = transforms.GCNMatrix()(raw)
    # Small batches have as many edges as seeds, or as nodes.
    for size, count in itertools.product([1, 2, 5], [1, 2]):
        for batch in NeighborLoader(data, [count], batch_size=size,
                                    replace=not WITH_PYG_LIB,
                                    transform=RescaleSampled()):
            drawn = batch.e_id >= 0
            assert torch.equal(batch.n_id[batch.edge_index][:, drawn],
                               data.edge_index[:, batch.e_id[drawn]])
            assert torch.equal(batch.edge_attr[drawn],
                               data.edge_attr[batch.e_id[drawn]])
            assert not batch.edge_attr[~drawn].any()
            assert len(batch.input_id) == batch.batch_size


def test_a_second_application_changes_nothing():
    data = transforms.GCNMatrix()(as_data(*random_graph(9, 40)))
    once = RescaleSampled()(keeping(data, torch.arange(15)))
    assert_near(matrix_of(RescaleSampled()(once)), matrix_of(once))


def test_needs_a_matrix_transform():
    with pytest.raises(ValueError, match='matrix transform'):
        RescaleSampled()(as_data(*awkward_graph()))


def test_misnumbered_edges_are_refused(ready):
    # As from pyg-lib: the neighbour of the seeds [7, 7] has the row 2, not 1.
    batch = ready.subgraph(torch.tensor([7, 7, 9]))
    batch.edge_index = torch.tensor([[1, 1], [0, 1]])
    batch.edge_weight = torch.ones(2)
    batch.input_id, batch.batch_size = torch.arange(2), 2
    with pytest.raises(ValueError, match='listed twice'):
        RescaleSampled()(batch)


def test_a_stray_index_is_refused(ready):
    ready.edge_index[1, 0] = 10**9
    with pytest.raises(IndexError, match='too large'):
        RescaleSampled()(ready)


def test_a_graphs_attributes_stay_as_they_are():
    data = transforms.GCNMatrix()(as_data(*random_graph(9, 40)))
    for count in (1, 4):
        batch = keeping(data, torch.arange(count))
        batch.class_weight, batch.names = torch.ones(count), ['a'] * count
        batch.edge_label_time = torch.ones(count)
        out = RescaleSampled()(batch)
        assert out.num_edges > count
        for key in ('class_weight', 'names', 'edge_label_time'):
            assert len(out[key]) == count
