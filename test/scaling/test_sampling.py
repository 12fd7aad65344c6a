import itertools

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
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
