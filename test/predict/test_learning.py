"""It learns each task, from graphs as users have them."""
import pytest
import torch
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from torch.nn.functional import one_hot
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor

from torch_geometric_tgcn.predict.features import Features
from torch_geometric_tgcn.predict.graph import Graph
from torch_geometric_tgcn.predict.networks import build
from torch_geometric_tgcn.transforms import SparseFeatures
from towns import TASKS, answers, changed, quick, towns


@pytest.mark.parametrize('task', TASKS)
def test_each_task_is_scored_as_in_scikit_learn(task):
    data = towns(task)
    model = quick(task, budget=0.2).fit(data)
    predicted, test = model.predict(data), data.test_mask
    assert predicted.shape == data.y.shape
    metric, out = {'classes': (accuracy_score, predicted),
                   'labels': (roc_auc_score, answers(model, data))
                   }.get(task, (r2_score, predicted))
    score = metric(data.y[test], out[test])
    assert model.score(data) == pytest.approx(score, abs=1e-5)
    assert score > 0.9


def test_probabilities_follow_class_ids_with_gaps():
    data = towns()
    data.y = torch.tensor([10**12, 3, 70])[data.y]
    data.y[0], data.y[1:20:4] = 5, -1  # A class of one node, and no labels.
    model = quick(budget=0.1).fit(data)
    shares = model.predict_proba(data)
    assert model.classes_.tolist() == [3, 5, 70, 10**12]
    assert torch.allclose(shares.sum(dim=1), torch.ones(300), atol=1e-5)
    assert model.predict(data).tolist() == model.classes_[shares.argmax(
        dim=1)].tolist()
    assert model.score(data) > 0.9


def test_columns_in_any_unit_with_gaps_and_wild_cells():
    data = towns()
    x = data.x.double() * torch.tensor([1e-9, 1e9, 1, 1]) + torch.tensor(
        [0, 1.7e12, -40, 0])
    x[torch.rand(x.shape) < 0.1] = torch.nan
    x[[0, 250], 1], x[[5, 260], 2] = 1e25, -torch.inf
    data.x = torch.cat([x, x[:, :1] * torch.nan, torch.ones(300, 1)], dim=1)
    assert quick(budget=0.2, read_labels=False).fit(data).score(data) > 0.9


def test_without_features_or_masks_it_learns_from_the_labels():
    truth = towns()
    data = Data(edge_index=truth.edge_index,
                y=truth.y.float().masked_fill(truth.test_mask, torch.nan))
    predicted = quick(budget=0.2).fit(data).predict(data)
    assert (predicted == truth.y)[truth.test_mask].float().mean() > 0.9


def test_without_edges_it_learns_from_the_features():
    data = towns()
    data.x[torch.arange(300), data.y] += 5
    data.edge_index = data.edge_index[:, :0]
    assert quick(budget=0.1).fit(data).score(data) > 0.9


def test_every_way_to_write_a_graph_gives_the_same_fit():
    data = towns(width=100)
    data.x = (data.x > 1.3).float()
    edges = data.edge_index
    loops = torch.arange(9).expand(2, -1)
    wanted = answers(quick().fit(data), data)
    for other in [
            changed(data, edge_index=torch.cat(
                [edges.flip(1), loops, edges], dim=1).int()),
            changed(data, edge_weight=torch.full((data.num_edges, ), 7.0)),
            ToSparseTensor(layout=torch.sparse_csr)(data),
            changed(data, x=data.x.bool(), y=data.y[:, None].float()),
            changed(data, x=data.x.to_sparse_csr()), SparseFeatures()(data)]:
        assert answers(quick().fit(other), other).equal(wanted)


def test_a_label_may_be_missing_in_one_column():
    data = towns('labels')
    data.y[::4, 0], data.y[1::4, 1] = torch.nan, -1
    model = quick(budget=0.3, metric='micro_f1').fit(data)
    assert model.score(towns('labels')) > 0.9
    assert model.predict(data).unique().tolist() == [0, 1]


def test_a_grown_graph_and_a_new_one():
    whole = towns(size=450)
    known = whole.subgraph(~whole.test_mask)
    model = quick(budget=0.2).fit(known)
    assert model.score(whole) > 0.9
    new = towns(seed=1)
    predicted = model.predict(Data(new.x, new.edge_index))
    assert (predicted == new.y).float().mean() > 0.9


def test_a_wild_label_or_a_flat_column_spoils_no_other_prediction():
    data = towns('number')
    data.y = torch.stack([data.y, torch.zeros(300)], dim=1)
    data.y[160, 1] = 5  # On a validation node.
    model, test = quick('number', budget=0.2).fit(data), data.test_mask
    data.y[161, 0] = 1e12
    assert r2_score(data.y[test, 0], model.predict(data)[test, 0]) > 0.8


def with_a_town(data):
    """Adds a one-hot column of 150 categories, which tells nothing."""
    town = one_hot(torch.randint(150, (data.num_nodes, )), 150)
    return changed(data, x=torch.cat([data.x, town], dim=1))


@pytest.mark.parametrize('cause', ['numbers', 'category', 'weights'])
def test_a_wide_category_hides_no_other_cause(cause):
    data = towns(size=600)
    data.y = data.x[:, 3] - data.x[:, 2]
    if cause == 'category':
        kind = torch.randint(5, (600, ))
        data.x, data.y = torch.cat([data.x, one_hot(kind)], 1), kind.float()
    elif cause == 'weights':
        data.y = torch.randn(600)
        data.edge_weight = data.y[data.edge_index].sum(dim=0).exp()
    data = with_a_town(data)
    assert quick('number', budget=0.3).fit(data).score(data) > 0.9


@pytest.mark.parametrize('layout', [torch.strided, torch.sparse_csr])
def test_numbers_among_words_are_never_dropped(layout):
    data = with_a_town(towns(size=900))
    data.x[::5, 1] = torch.nan
    graph = Graph.of(data)
    words = Features.measure(data.x, graph)
    x = words(data.x, graph).to_dense()
    network = build('smoothed', {
        'in_channels': x.size(1), 'hidden_channels': 4, 'out_channels': 3,
        **words.dropout()}, x.device)
    out = network.input_dropout(x if layout == torch.strided else
                                x.to_sparse_csr()).to_dense()
    is_same = (out == x).all(dim=0)
    # The four numbers come first. Their ranks and one mark of gaps come last.
    assert is_same[:4].all() and is_same[-5:].all() and not is_same[4:-5].any()


@pytest.mark.parametrize('nodes', [[0], [160], range(2, 210, 3)])
@pytest.mark.parametrize('value', [9999, -999, 1e30])
def test_a_placeholder_among_the_numbers_is_named(nodes, value):
    data = towns('numbers')
    data.y = data.x[:, :2].clone()
    data.y[list(nodes), 1] = value
    with pytest.raises(ValueError, match=f'Column 1 .* has {len(nodes)} of .* '
                       f'at node {nodes[0]}.*NaN.*keep_outliers'):
        quick('numbers').fit(data)


def test_real_outliers_are_learnt_on_request():
    data = towns('number')
    is_large = torch.arange(300) % 20 == 0
    data.x[:, 0], data.y = is_large, data.x[:, 1] + 1000 * is_large
    model = quick('number', budget=0.5, keep_outliers=True).fit(data)
    assert model.score(data) > 0.95


@pytest.mark.parametrize('shape', [
    lambda z: (1.5 * z).exp(), lambda z: (z > 1.5) * z.exp() * 1000,
    lambda z: (z > 2).float(), lambda z: (z > 0) * 1e6 + z])
def test_tails_and_clusters_are_no_outliers(shape):
    data = towns('number')
    data.y = shape(data.x[:, 3])
    assert quick('number').fit(data).predict(data).isfinite().all()


@pytest.mark.parametrize('task, y', [('number', torch.arange(200)),
                                     ('classes', torch.arange(200) < 90)])
def test_a_node_type_without_labels_gets_none(task, y):
    shop = HeteroData()
    shop['user'].x, shop['item'].x = y[:, None].float(), torch.rand(100, 1)
    shop['user', 'item'].edge_index = torch.randint(100, (2, 500))
    shop['user'].y = y
    with pytest.raises(ValueError, match='type 1.*into floats before'):
        quick(task).fit(shop.to_homogeneous())
    shop['user'].y = y.float()
    assert quick(task, budget=0.2).fit(shop.to_homogeneous()).val_score_ > 0.9
