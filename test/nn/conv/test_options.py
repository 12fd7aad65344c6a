"""Options that are assigned after a layer is built."""
import itertools

import pytest
import torch
from torch_geometric.nn import DirGNNConv, GCNConv, MaxAggregation
from torch_geometric.utils import coalesce, get_num_hops

from reference import assert_near, awkward_graph, expected, make_layer
from torch_geometric_tgcn import (
    DeepTaylorNet,
    TaylorConv,
    TaylorGCN,
    TaylorNet,
)
from torch_geometric_tgcn.transforms import RandomWalkMatrix

OPTIONS = ['normalize', 'improved', 'add_self_loops']


def twins(**options):
    theirs, ours = GCNConv(3, 4, **options), TaylorConv(3, 4, **options)
    ours.load_state_dict(theirs.state_dict(), strict=False)
    return theirs, ours


@pytest.mark.parametrize('converted', [False, True])
@pytest.mark.parametrize('start', [{}, {'normalize': False},
                                   {'improved': True}], ids=str)
def test_any_order_of_assignments_acts_as_in_gcnconv(start, converted):
    x, *graph = awkward_graph()
    graph = graph if converted else coalesce(*graph)
    for names in itertools.product(OPTIONS, repeat=3):
        theirs, ours = twins(**start)
        if converted:
            ours = TaylorConv.from_gcn(theirs)
        for name in names:
            for layer in (theirs, ours):
                setattr(layer, name, not getattr(layer, name))
            assert_near(ours(x, *graph), theirs(x, *graph))


@pytest.mark.parametrize('improved', [False, True])
def test_in_dir_gnn_conv(improved):
    x, edge_index, _ = awkward_graph()
    theirs, ours = map(DirGNNConv, twins(improved=improved))
    ours.load_state_dict(theirs.state_dict(), strict=False)
    assert_near(ours(x, edge_index), theirs(x, edge_index))


def test_other_matrices_keep_their_kind(kind):
    inputs, layer = awkward_graph(), make_layer(kind, matrix='pagerank')
    layer.improved = True
    layer.normalize = False
    layer.matrix = layer.matrix  # As tools that walk the modules do.
    assert layer.num_hops == layer.order
    layer.normalize = True
    assert_near(layer(*inputs), expected(layer, *inputs, 'pagerank', loop=2))

    layer.matrix = 'laplacian'
    layer.add_self_loops = False
    with pytest.raises(ValueError, match='would be ignored'):
        layer.add_self_loops = True
    assert not layer.add_self_loops
    assert_near(layer(*inputs), expected(layer, *inputs, 'laplacian'))


def test_a_models_reach_follows_its_layers():
    model = TaylorGCN(3, 4, 2)
    model.convs[0].matrix = 'pagerank'
    assert model.num_hops == get_num_hops(model) == 132
    model = TaylorNet(3, 4, 2, K=1)
    model.output_filter.matrix = 'pagerank'
    assert model.num_hops == get_num_hops(model) == 132


def test_another_aggregation_is_used():
    x, edge_index, weight = awkward_graph()
    theirs, ours = twins(normalize=False)
    theirs.aggr_module = ours.aggr_module = MaxAggregation()
    ours.normalize = False
    assert_near(ours(x, edge_index, weight), theirs(x, edge_index, weight))


def test_the_scale_can_be_assigned():
    layer = TaylorConv(3, 4, alpha=1.0, shift_scale=0.5)
    layer.shift_scale = 2
    assert layer.alpha == 4
    with pytest.raises(ValueError, match='positive'):
        layer.shift_scale = 0
    layer.state_dict()['shift_scale'].fill_(1)  # As a load in place does.
    assert layer.alpha == 2
    with pytest.raises(AttributeError, match='fixed'):
        layer.aggr = 'mean'


def test_a_learned_matrix_is_not_dropped():
    matrix = RandomWalkMatrix()
    matrix.gain = torch.nn.Parameter(torch.ones(1))
    layer = TaylorConv(3, 4, matrix=matrix)
    with pytest.raises(ValueError, match='lose the parameters'):
        layer.normalize = False
    assert layer.normalize


@pytest.mark.parametrize('cls', [TaylorGCN, TaylorNet, DeepTaylorNet])
def test_a_model_refuses_a_matrix_that_its_layers_would_not_see(cls):
    with pytest.raises(AttributeError, match='set it on each layer'):
        cls(3, 4, 2).matrix = 'adjacency'


def test_train_alpha_cannot_contradict_the_parameter():
    layer = TaylorConv(3, 4)
    layer.train_alpha = True
    with pytest.raises(AttributeError, match="requires_grad_' on 'raw_alpha"):
        layer.train_alpha = False


def test_a_matrix_that_is_added_as_a_module_is_used():
    inputs, layer = awkward_graph(), make_layer('type1')
    layer.add_module('matrix', RandomWalkMatrix())
    assert_near(layer(*inputs), expected(layer, *inputs, 'random_walk'))


def test_a_propagate_on_the_instance_is_called():
    x, edge_index, _ = awkward_graph()
    for layer in twins(add_self_loops=False):
        layer.propagate = lambda edge_index, x, **_: 0 * x
        assert not layer(x, edge_index).any()
