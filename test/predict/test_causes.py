"""``importances`` and ``explain``, on graphs whose causes are known."""
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import ToSparseTensor

from torch_geometric_tgcn.predict.causes import neighbor_effects
from towns import changed, hide, quick, towns


@pytest.fixture(scope='module')
def prices():
    """A price is twice the size, 3 more in one of many towns' halves, and
    three times the noise of the one neighbour."""
    random = np.random.default_rng(0)
    town = random.integers(20, size=800)
    nodes = pd.DataFrame({
        'size': random.normal(size=800), 'town': pd.Categorical(town),
        'noise': random.normal(size=800), 'nothing': random.normal(size=800),
    }, index=[f'n{i}' for i in range(800)])
    nodes['price'] = (2 * nodes['size'] + 3 * (town % 2) +
                      3 * nodes.noise.to_numpy()[np.arange(800) ^ 1])
    edges = pd.DataFrame({'source': nodes.index[::2],
                          'target': nodes.index[1::2]})
    model = quick('number', budget=0.1, directed=False).fit(
        nodes, label='price', edges=edges)
    return model, nodes, edges


def test_each_fall_is_that_of_the_true_formula(prices):
    model, nodes, edges = prices
    falls = model.importances(nodes, edges=edges, repeats=2)
    assert falls.is_monotonic_decreasing
    # A shuffle adds twice a term's variance to the squared error.
    wanted = pd.Series({'size': 4, 'town': 2.25, 'noise': 9, 'nothing': 0,
                        '(edges)': 9, '(known labels)': 0}) * 2 / 15.25
    pd.testing.assert_series_equal(falls[wanted.index], wanted, atol=0.12)


def test_each_effect_is_that_of_the_true_formula(prices):
    model, nodes, edges = prices
    row = int(np.argmax((nodes['size'] > 1).to_numpy() &
                        (nodes.noise < -1).to_numpy()[np.arange(800) ^ 1]))
    node, other = nodes.index[[row, row ^ 1]]
    found = model.explain(nodes, edges=edges, node=node)
    assert found.value == pytest.approx(
        model.predict(nodes, edges=edges)[node], abs=1e-4)
    usual = nodes[['size', 'noise']].median()
    assert found.columns[['size', 'noise', 'nothing']].tolist() == (
        pytest.approx([2 * (nodes['size'][node] - usual['size']),
                       3 * (nodes.noise[other] - usual.noise), 0], abs=0.4))
    assert list(found.neighbors.index) == [other]
    assert found.neighbors[other] < -2
    with pytest.raises(ValueError, match="'nobody' is not in"):
        model.explain(nodes, edges=edges, node='nobody')
    with pytest.raises(ValueError, match=r"one of \['price'\]"):
        model.explain(nodes, edges=edges, node=node, output='size')


def test_a_column_that_was_learnt_by_heart_has_no_importance():
    random = np.random.default_rng(0)
    nodes = pd.DataFrame(random.normal(size=(400, 3))).assign(
        y=random.integers(2, size=400))
    edges = pd.DataFrame({'source': range(399), 'target': range(1, 400)})
    model = quick(budget=0.1, directed=False).fit(nodes, label='y',
                                                  edges=edges)
    assert model.importances(nodes, edges=edges).abs().max() < 0.06


@pytest.mark.parametrize('form', ['dense', 'sparse', 'adj_t', 'new graph'])
def test_labels_and_edges_matter_where_nothing_else_does(form):
    data = changed(towns(size=1200), x=torch.rand(1200, 2))
    if form == 'sparse':
        data.x = data.x.to_sparse_csr()
    elif form == 'adj_t':
        data = ToSparseTensor(layout=torch.sparse_csr)(data)
    model = quick().fit(data)
    if form == 'new graph':
        data = changed(towns(size=1200, seed=1), x=torch.rand(1200, 2))
    falls = model.importances(data, repeats=1)
    assert min(falls['(edges)'], falls['(known labels)']) > 0.3
    assert max(falls['x[0]'], falls['x[1]']) < 0.05
    found = model.explain(data, node=299, top=3)
    assert len(found.neighbors) == 3 and found.value > 0.8
    assert found.value == pytest.approx(model.predict_proba(data)[299, 2])


def test_the_few_neighbours_that_matter_are_found_among_many():
    leaves, calls = torch.arange(1, 2001), []
    star = Data(edge_index=torch.stack([0 * leaves, leaves]), num_nodes=2001)
    truth = {5: 3.0, 6: 1.0, 1234: -2.0}

    def effect(rest):
        calls.append(1)
        return sum(value for leaf, value in truth.items()
                   if leaf not in rest.edge_index[1])

    assert neighbor_effects(star, 0, 3, effect) == truth
    assert len(calls) < 80


def test_the_other_classes_are_explained_on_request():
    data = towns()
    nodes = hide(pd.DataFrame({'y': data.y.numpy() + 7}), 'y')
    edges = pd.DataFrame(data.edge_index.t().numpy(),
                         columns=['source', 'target'])
    model = quick().fit(nodes, label='y', edges=edges)
    assert [model.explain(nodes, edges=edges, node=299, output=name).value
            for name in (7, 8, 9)] == pytest.approx(
                model.predict_proba(nodes, edges=edges).loc[299].tolist())
