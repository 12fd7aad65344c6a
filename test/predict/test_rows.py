"""The rows that sum up a neighbourhood, and the models that take them."""
import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.tree import ExtraTreeRegressor
from torch.nn.functional import one_hot
from torch_geometric.utils import to_dense_adj

from torch_geometric_tgcn.predict import aggregates, mixture, row_models
from torch_geometric_tgcn.predict.aggregates import Aggregates, GraphInputs
from torch_geometric_tgcn.predict.features import Features
from torch_geometric_tgcn.predict.graph import Graph
from torch_geometric_tgcn.predict.labels import Labels
from towns import answers, quick, towns


def prepared(task):
    data = towns(task)
    data.edge_weight = 1.0 + data.edge_index.sum(dim=0) % 5
    graph = Graph.of(data)
    labels = Labels.of(data, 300, None, task == 'number', 0)
    features = Features.measure(data.x, graph)
    x = features(data.x, graph)
    aggregates = Aggregates.measure(x, features, graph, labels, 5)
    adjacency = to_dense_adj(data.edge_index, edge_attr=data.edge_weight)[0]
    walk = adjacency.fill_diagonal_(0) / adjacency.sum(dim=1, keepdim=True)
    return GraphInputs(x, graph, x.device, aggregates), labels, walk


def test_the_aggregates_follow_the_dense_formula():
    inputs, _, walk = prepared('classes')
    own, *found = inputs.columns(torch.arange(300)).chunk(5, dim=1)
    around = [own[row > 0] for row in walk]
    wanted = [walk @ own, torch.stack([x.amax(dim=0) for x in around]),
              torch.stack([x.amin(dim=0) for x in around]), walk @ walk @ own]
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=0)


def test_the_label_means_follow_the_dense_formula():
    inputs, labels, walk = prepared('classes')
    known, (centre, unit) = inputs.aggregates, inputs.aggregates.label_units
    found = inputs.label_means(labels.targets.task, labels.y,
                               torch.arange(300))[0]
    found = (centre + unit * found)[:, 3:9].chunk(2, dim=1)
    y = one_hot(labels.y + 1)[:, 1:].float()
    for means, matrix in zip(found, ((walk @ walk).fill_diagonal_(0), walk),
                             strict=True):
        mass = matrix @ y.sum(dim=1, keepdim=True)
        torch.testing.assert_close(
            means, (matrix @ y - mass * known.prior) / (mass + 0.1 * 0.7),
            atol=known.label_step / 2 + 1e-6, rtol=0)
    assert known.label_step == 16 / 210


def test_a_column_that_the_sample_misses_still_counts(monkeypatch):
    monkeypatch.setattr(aggregates, 'SAMPLE', 5)
    data = towns()
    data.x = torch.eye(60).repeat(5, 1)
    graph, labels = Graph.of(data), Labels.of(data, 300, None, False, 0)
    features = Features.measure(data.x, graph)
    x = features(data.x, graph)
    own = GraphInputs(x, graph, x.device, Aggregates.measure(
        x, features, graph, labels, 2)).rows(torch.arange(300)).own
    assert own.argmax(dim=1).equal(torch.arange(300) % 60)


def trained(model, steps):
    inputs, labels, _ = prepared('number')
    rows, y = inputs.rows(labels.nodes), labels.y[labels.nodes]
    states = list(model.train(rows, y, labels.targets.task, inputs.aggregates,
                              steps))
    return states, inputs.rows(torch.arange(300)), model.columns(rows), y


def test_ridge_is_that_of_scikit_learn():
    model = row_models.Ridge(['own', 'around'])
    states, rows, x, y = trained(model, 1)
    peer = Ridge(float(x.var(dim=0, correction=0).sum())).fit(x, y)
    assert np.allclose(model.logits(states[4], rows).flatten(), peer.predict(
        model.columns(rows)).flatten() - float(y.mean()), atol=1e-3)


def test_stored_trees_reach_the_leaves_that_scikit_learn_does(monkeypatch):
    trees = []

    def fit(tree, *args, fit=ExtraTreeRegressor.fit, **kwargs):
        trees.append(fit(tree, *args, **kwargs))
        return tree

    monkeypatch.setattr(ExtraTreeRegressor, 'fit', fit)
    model = row_models.Boosting(['own', 'around'])
    (*_, state), rows, _, _ = trained(model, 7)
    wanted = sum(state['value'][root + tree.apply(model.columns(rows))]
                 for root, tree in zip(state['root'].tolist(), trees,
                                       strict=True))
    torch.testing.assert_close(model.logits(state, rows), wanted)


@pytest.mark.parametrize('width', [4, 200])
def test_predicting_in_chunks_changes_nothing(width, monkeypatch):
    data = towns(width=width)
    model = quick().fit(data)
    wanted = answers(model, data)
    monkeypatch.setattr(mixture, 'CHUNK', 7)
    torch.testing.assert_close(answers(model, data), wanted)
