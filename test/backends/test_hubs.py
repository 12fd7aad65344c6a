"""Sums over very many edges."""
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from reference import (
    assert_near,
    expected,
    make_layer,
    random_graph,
    use_edge_route,
)
from torch_geometric_tgcn import TaylorProp
from torch_geometric_tgcn.backends import csr, memory, reference
from torch_geometric_tgcn.backends.numba import launcher
from torch_geometric_tgcn.transforms import NeighborMatrix, PageRankMatrix

pytestmark = pytest.mark.usefixtures('both_kernels')
ROUTES = [lambda layer: layer, use_edge_route]


def product(matrix):
    return TaylorProp(1, theta=[0, 1], matrix=matrix).requires_grad_(False)


def star(leaves):
    ids = torch.arange(1, leaves + 1)
    return to_undirected(torch.stack([ids, torch.zeros_like(ids)]))


@pytest.mark.parametrize('route, leaves, teleport', [
    (ROUTES[0], 100_000, 0.1), (ROUTES[1], 100_000, 0.1),
    (torch.jit.script, 100_000, 0.1), (ROUTES[0], 255, 0.005),
    (ROUTES[0], 5000, 0.005)])
def test_pagerank_keeps_its_promise_on_a_star(route, leaves, teleport):
    # By symmetry, the hub and one leaf stand for all nodes.
    edge = (2 * (leaves + 1))**-0.5
    step = torch.tensor([[1 / (leaves + 1), leaves * edge], [edge, 0.5]],
                        dtype=torch.float64)
    wanted = teleport * torch.linalg.inv(torch.eye(2) -
                                         (1 - teleport) * step).sum(dim=1)
    out = route(product(PageRankMatrix(teleport)))(torch.ones(leaves + 1, 1),
                                                   star(leaves))
    torch.testing.assert_close(out[:2, 0].double(), wanted, rtol=1e-4, atol=0)


@pytest.mark.parametrize('route', ROUTES)
def test_counts_past_two_to_the_24(route):
    edge_index = torch.tensor([[1], [0]], dtype=torch.int32).expand(2, 2**24 +
                                                                    2**16)
    out = route(product('adjacency'))(torch.ones(2, 1), edge_index)
    assert out[0] == edge_index.size(1)


@pytest.mark.parametrize('matrix', ['gcn', 'random_walk', NeighborMatrix()])
def test_light_edges_count_beside_a_heavy_one(matrix):
    edge_index = star(20_000)
    weight = torch.where(edge_index.amax(dim=0) == 1, 2.0**24, 1.0)
    x, layer = torch.rand(20_001, 1), product(matrix)
    torch.testing.assert_close(
        layer(x, edge_index, weight).double(),
        layer.double()(x.double(), edge_index, weight), rtol=3e-5, atol=0)
    data = Data(edge_index=edge_index, edge_weight=weight, num_nodes=len(x))
    assert layer.matrix(data).degree[0] == pytest.approx(2**24 + 19_999, abs=1)


@pytest.mark.parametrize('in_blocks', [False, True])
@pytest.mark.parametrize('learned', [False, True])
def test_rows_summed_in_many_stages(kind, in_blocks, learned, monkeypatch):
    monkeypatch.setattr(csr, 'MAX_RUN', 3)
    for module in (csr, reference, launcher):
        monkeypatch.setattr(module, 'HUB_ENTRIES', 20)
    if in_blocks:
        monkeypatch.setattr(memory, 'LARGE_BYTES', 64)
        monkeypatch.setattr(reference, 'BLOCK_BYTES', 64)
    x, edge_index, weight = random_graph(150, 200)
    edge_index[1, :50], edge_index[0, 150:] = 70, 3
    layer = make_layer(kind, num_nodes=150)
    inputs = [x.requires_grad_(), *[weight.requires_grad_(learned)] * learned]
    outputs = (layer(x, edge_index, weight),
               expected(layer, x, edge_index, weight))
    assert_near(*outputs)
    for pair in zip(*(torch.autograd.grad(out.sum(), inputs)
                      for out in outputs), strict=True):
        assert_near(*pair)


def test_an_infinite_feature_stays_so_in_a_long_row():
    x = torch.ones(1001, 1)
    x[5] = torch.inf
    assert product('adjacency')(x, star(1000))[0] == torch.inf
