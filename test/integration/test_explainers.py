import pytest
import torch
from torch_geometric.explain import (
    CaptumExplainer,
    Explainer,
    GNNExplainer,
    GraphMaskExplainer,
    PGExplainer,
)
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import get_num_hops

from reference import assert_near, awkward_graph, expected, make_layer
from torch_geometric_tgcn import TaylorConv, TaylorNet
from torch_geometric_tgcn.transforms import PageRankMatrix

CONFIG = {'mode': 'regression', 'task_level': 'node', 'return_type': 'raw'}


@pytest.mark.parametrize('flow', ['source_to_target', 'target_to_source'])
def test_mask_scales_the_callers_edges(kind, flow):
    x, edge_index, edge_weight = awkward_graph()
    layer, mask = make_layer(kind, matrix='adjacency',
                             flow=flow), torch.rand(10)
    if kind == 'adaptive':  # Degrees are those of the unmasked graph.
        layer.gate.degree_weight.data.zero_()
    set_masks(layer, mask, edge_index, apply_sigmoid=False)
    assert_near(
        layer(x, edge_index, edge_weight),
        expected(layer, x, edge_index, mask * edge_weight, 'adjacency'))
    clear_masks(layer)
    assert_near(layer(x, edge_index, edge_weight),
                expected(layer, x, edge_index, edge_weight, 'adjacency'))


def test_mask_works_in_a_subclass():
    class Child(TaylorConv):
        pass

    x, edge_index, _ = awkward_graph()
    TaylorConv(3, 4)
    layer = Child(3, 4, matrix='random_walk')
    set_masks(layer, torch.zeros(10), edge_index, apply_sigmoid=False)
    assert not layer(x, edge_index).any()


def shuffled_path():
    """The path 5 -> 4 -> ... -> 0, and how far each edge is from node 0."""
    distance = torch.tensor([3, 1, 5, 2, 4])
    return torch.randn(6, 3), torch.stack([distance, distance - 1]), distance


@pytest.mark.parametrize('algorithm', ['gnn', 'pg', 'captum'])
def test_explains_all_hops_and_no_more(kind, algorithm):
    x, edge_index, distance = shuffled_path()
    layer = make_layer(kind, 3, 1, K=3)
    assert get_num_hops(layer) == layer.num_hops
    if algorithm == 'captum':
        pytest.importorskip('captum')
    method = {
        'gnn': lambda: GNNExplainer(epochs=3),
        'pg': lambda: PGExplainer(epochs=1),
        'captum': lambda: CaptumExplainer('IntegratedGradients')
    }[algorithm]()
    explainer = Explainer(layer, method, 'phenomenon', CONFIG,
                          edge_mask_type='object')
    target = torch.zeros_like(layer(x, edge_index))
    if algorithm == 'pg':
        method.train(0, layer, x, edge_index, target=target, index=0)
    if algorithm == 'captum' and target.size(1) > 1:
        x = x[:, :1]
        target = target[:, :1]
    mask = explainer(x, edge_index, target=target, index=0).edge_mask
    assert torch.equal(mask != 0, distance <= layer.num_hops)


def test_pagerank_is_explained_over_its_whole_reach():
    x, edge_index, _ = shuffled_path()
    layer = make_layer('type1', matrix='pagerank')
    assert get_num_hops(layer) > 100
    explainer = Explainer(layer, GNNExplainer(epochs=2), 'model', CONFIG,
                          edge_mask_type='object')
    assert explainer(x, edge_index, index=0).edge_mask.all()


def test_a_matrix_that_replaces_edges_is_refused():
    x, edge_index, _ = shuffled_path()
    layer = make_layer('type1', matrix=PageRankMatrix(top_k=1))
    set_masks(layer, torch.rand(5), edge_index)
    with pytest.raises(NotImplementedError, match='as a transform'):
        layer(x, edge_index)


@pytest.mark.parametrize('name', ['gcn', 'pagerank'])
def test_graph_mask_explains_all_hops_each_time(kind, name):
    x, edge_index, _ = shuffled_path()
    layer = make_layer(kind, K=3, matrix=name)
    explainer = Explainer(layer, GraphMaskExplainer(1, epochs=1, log=False),
                          'model', CONFIG, node_mask_type='object',
                          edge_mask_type='object')
    for _ in range(2):
        explanation = explainer(x, edge_index, index=0)
        assert explanation.edge_mask.shape == (5, )
        assert torch.equal(explanation.node_mask[:, 0] != 0,
                           torch.arange(6) <= layer.num_hops)


def test_graph_mask_takes_taylor_net():
    x, edge_index, _ = shuffled_path()
    explainer = Explainer(TaylorNet(3, 4, 4, K=2),
                          GraphMaskExplainer(2, epochs=1, log=False), 'model',
                          CONFIG, node_mask_type='object',
                          edge_mask_type='object')
    node_mask = explainer(x, edge_index, index=0).node_mask
    assert torch.equal(node_mask[:, 0] != 0, torch.arange(6) <= 3)


def test_many_hops_take_few_modules():
    model = TaylorNet(3, 4, 2, matrix=PageRankMatrix(0.03))
    assert get_num_hops(model) == model.num_hops == 17 * 453
    assert len(set(model.modules())) < 20
