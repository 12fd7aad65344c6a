"""Graphs with several kinds of node."""
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

from torch_geometric_tgcn import NodeClassifier
from towns import hide, quick


def bank():
    """An account is bad if its device is rooted. Payments tell nothing."""
    random = np.random.default_rng(0)
    devices = pd.DataFrame({
        'system': pd.Categorical(random.choice(['a', 'b', 'rooted'], 300)),
        'age': random.random(300)})
    uses = pd.DataFrame({'source': range(400),
                         'target': random.integers(300, size=400)})
    accounts = pd.DataFrame({
        'age': random.random(400),
        'bad': (devices.system == 'rooted').to_numpy()[uses.target]})
    pays = pd.DataFrame({'source': random.integers(400, size=400),
                         'target': random.integers(400, size=400),
                         'amount': random.random(400)})
    return ({'device': devices, 'account': accounts},
            {('account', 'device'): uses,
             ('account', 'pays', 'account'): pays})


def as_hetero(nodes, edges):
    data = HeteroData()
    data['device'].x = torch.tensor(pd.get_dummies(nodes['device']).to_numpy(
        np.float32))
    data['account'].y = torch.tensor(nodes['account'].bad.to_numpy())
    data['account'].num_nodes = 400
    data['account'].train_mask = torch.arange(400) < 200
    for key, table in edges.items():
        data[key[0], 'to', key[-1]].edge_index = torch.tensor(
            table[['source', 'target']].to_numpy().T)
    return data


@pytest.fixture(scope='module')
def model():
    nodes, edges = bank()
    nodes['account'] = hide(nodes['account'], 'bad')
    return quick(budget=0.08, directed=False).fit(nodes, label='bad',
                                                  edges=edges)


def test_a_table_for_each_kind(model, tmp_path):
    nodes, edges = bank()
    model.save(tmp_path / 'model')
    opened = NodeClassifier.load(tmp_path / 'model')
    predicted = opened.predict(nodes, edges=edges)
    assert predicted.index.equals(nodes['account'].index)
    assert opened.score(nodes, edges=edges) > 0.95
    assert predicted.equals(model.predict(dict(reversed(nodes.items())),
                                          edges=dict(reversed(edges.items()))))
    assert list(opened.feature_names_in_) == ['device: system', 'device: age',
                                              'account: age']


def test_another_kinds_column_and_node_are_found_as_the_cause(model):
    nodes, edges = bank()
    falls = model.importances(nodes, edges=edges, repeats=1)
    assert set(falls.index[:2]) == {'device: system', '(edges)'}
    node = int(nodes['account'].bad.idxmax())
    found = model.explain(nodes, edges=edges, node=node)
    assert found.columns.index[0] == 'device: system'
    assert found.neighbors.index[0] == (
        'device', edges['account', 'device'].target[node])


@pytest.mark.parametrize('task', ['classes', 'number'])
def test_a_hetero_data(task, tmp_path):
    data = as_hetero(*bank())
    kept, model = data.clone(), quick(task, budget=0.08, directed=False)
    model.fit(data).save(tmp_path / 'model')
    model = type(model).load(tmp_path / 'model')
    assert model.predict(data).shape == (400, ) and model.score(data) > 0.9
    assert model.n_features_in_ == 4
    assert data['account'].y.equal(kept['account'].y)
    assert 'device.x[3]' in list(model.importances(data, repeats=1))[:2]
    data['device'].x = data['device'].x[:, :2]
    with pytest.raises(ValueError, match="'device.x' has 2 columns"):
        model.predict(data)


def test_what_is_refused_says_what_to_pass(model):
    nodes, edges = bank()
    data = as_hetero(nodes, edges)
    data['device'].y = torch.zeros(300)
    for call, message in [
        (lambda: quick().fit(data), 'Exactly one type'),
        (lambda: quick().fit(data, label='bad'), "holds its labels in 'y'"),
        (lambda: quick().fit(nodes, label='age', edges=edges), 'Rename it'),
        (lambda: quick().fit(nodes, label='bad', edges=edges[
            'account', 'device']), 'must be a dict of tables'),
        (lambda: model.predict(nodes, edges=dict([next(iter(edges.items()))])),
         "'pays'.*Pass a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
