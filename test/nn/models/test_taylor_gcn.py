import pytest
import torch
from torch_geometric.nn import GCN, GCNConv
from torch_geometric.nn.models.basic_gnn import BasicGNN

import torch_geometric_tgcn as tgcn
from reference import assert_near, awkward_graph, expected, random_graph
from torch_geometric_tgcn import TaylorGCN

CONVS = [(tgcn.TaylorConv, {'alpha': 0.3}, 2),
         (tgcn.NodeTaylorConv, {'num_nodes': 6, 'beta': torch.rand(6)}, 2),
         (tgcn.SharedTaylorConv, {'K': 3}, 6),
         (tgcn.FullTaylorConv, {'K': 2}, 4),
         (tgcn.AdaptiveTaylorConv, {'beta': 0.2}, 2)]


@pytest.mark.parametrize('conv, options, hops', CONVS)
def test_is_equation_35(conv, options, hops):
    x, *graph = awkward_graph()
    model = TaylorGCN(3, 5, 2, 4, conv=conv, matrix='random_walk',
                      dropout=0.5, input_dropout=0.5, **options).eval()
    assert isinstance(model, BasicGNN)
    assert model.num_hops == hops
    hidden = expected(model.convs[0], x, *graph, 'random_walk').relu()
    wanted = expected(model.convs[1], hidden, *graph, 'random_walk')
    assert_near(model(x, *graph), wanted)
    assert_near(model(x.to_sparse_csr(), *graph), wanted)
    assert_near(torch.jit.script(model)(x, *graph), wanted)


@pytest.mark.parametrize('options', [
    {}, {'jk': 'cat', 'norm': 'batch_norm'},
    {'jk': 'max', 'norm': 'graph_norm', 'act': 'elu', 'act_first': True}])
def test_equals_pyg_gcn(options):
    x, edge_index, _ = random_graph(20, 50)
    ours, theirs = TaylorGCN(3, 5, 3, 4, **options), GCN(3, 5, 3, 4, **options)
    assert not ours.load_state_dict(theirs.state_dict(), False).unexpected_keys
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    batch = torch.arange(20) // 10
    assert_near(ours(x, edge_index, batch=batch),
                theirs(x, edge_index, batch=batch))


def test_passes_node_ids_on():
    x, edge_index, edge_weight = awkward_graph()
    model = TaylorGCN(3, 5, 2, conv=tgcn.NodeTaylorConv, num_nodes=6,
                      beta=torch.randn(6))
    n_id = torch.randperm(6)
    assert_near(model(x[n_id], n_id.argsort()[edge_index], edge_weight,
                      n_id=n_id), model(x, edge_index, edge_weight)[n_id])


def test_passes_degrees_on():
    x, edge_index, _ = awkward_graph()
    model = TaylorGCN(3, 5, 1, conv=tgcn.AdaptiveTaylorConv, normalize=False)
    model.convs[0].gate.out_weight.data.normal_()
    degree = torch.rand(6)
    assert_near(model(x, edge_index, degree=degree),
                model.convs[0](x, edge_index, degree=degree))


def test_input_dropout_acts_in_training_only():
    x, edge_index, _ = awkward_graph()
    model = TaylorGCN(3, 5, 1, input_dropout=1.0)
    assert not model(x, edge_index).any()
    assert model.eval()(x, edge_index).any()


@pytest.mark.parametrize('options, message', [({
    'num_layers': 0
}, 'num_layers'), ({
    'input_dropout': 2
}, 'input_dropout'), ({
    'conv': tgcn.TaylorProp
}, 'feature weights'), ({
    'conv': 'type1'
}, 'conv')])
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        TaylorGCN(3, 5, **{'num_layers': 2, **options})


def test_other_layers_and_integer_features_are_named():
    with pytest.raises(ValueError, match='Taylor layer'):
        TaylorGCN(3, 5, 2, conv=GCNConv)
    x, edge_index, _ = awkward_graph()
    with pytest.raises(ValueError, match='floating-point'):
        TaylorGCN(3, 5, 2, input_dropout=0.5)(x.long(), edge_index)
