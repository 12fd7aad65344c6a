"""Tables go in, and tables come out."""
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import coo_array
from sklearn.metrics import r2_score

from torch_geometric_tgcn import NodeClassifier, NodeRegressor
from torch_geometric_tgcn.predict.trainer import Trainer
from towns import PLANS, customers, hide, quick, towns


@pytest.fixture(scope='module')
def fitted():
    """The model, the tables that it saw, and all labels."""
    nodes, edges = customers()
    known = hide(nodes, 'plan')
    model = quick(budget=0.05, directed=False).fit(known, label='plan',
                                                   edges=edges)
    return model, known, edges, nodes


def test_names_go_in_and_come_out(fitted):
    model, known, edges, nodes = fitted
    kept = known.copy(), edges.copy()
    predicted = model.predict(known, edges=edges)
    shares = model.predict_proba(known, edges=edges)
    assert predicted.name == 'plan' and predicted.index.equals(nodes.index)
    assert shares.index.equals(nodes.index)
    assert list(shares) == list(model.classes_) == sorted(PLANS)
    assert predicted.tolist() == shares.idxmax(axis=1).tolist()
    assert (predicted == nodes.plan)[known.plan.isna()].mean() > 0.9
    assert list(model.feature_names_in_) == list(nodes.columns[:-1])
    assert model.n_features_in_ == nodes.shape[1] - 1
    assert known.equals(kept[0]) and edges.equals(kept[1])


def test_another_process_and_any_order_give_the_same_for_each_id(fitted,
                                                                 tmp_path):
    model, known, edges, _ = fitted
    model.save(tmp_path / 'model')
    pd.to_pickle([known.sample(frac=1).iloc[:, ::-1].assign(extra=1),
                  edges.sample(frac=1).iloc[:, ::-1]], tmp_path / 'tables')
    subprocess.run([sys.executable, '-c', """if True:
        import pandas as pd
        from torch_geometric_tgcn import NodeClassifier
        nodes, edges = pd.read_pickle('tables')
        NodeClassifier.load('model').predict_proba(
            nodes, edges=edges).to_pickle('out')
        """], check=True, cwd=tmp_path)
    pd.testing.assert_frame_equal(
        pd.read_pickle(tmp_path / 'out').loc[known.index],
        model.predict_proba(known, edges=edges), atol=1e-6, rtol=0)


def test_score_takes_the_new_labels_and_reads_none_of_them(fitted):
    model, known, edges, nodes = fitted
    nodes, is_new = nodes.copy(), known.plan.isna()
    nodes.loc[nodes.index[-20:], 'plan'] = 'a later plan'
    for options, rows, reads in (({}, is_new, True),
                                 ({'new_labels': True}, slice(None), False)):
        is_right = model.predict(known, edges=edges,
                                 read_labels=reads) == nodes.plan
        with pytest.warns(UserWarning, match="'a later plan'.*as mistakes"):
            score = model.score(nodes.sample(frac=1), edges=edges, **options)
        assert score == pytest.approx(is_right[rows].mean())
    with pytest.raises(ValueError, match="val_score_.*new_labels=True"):
        model.score(known, edges=edges)


def test_new_rows_edges_and_labels_are_read_but_no_own_label(fitted):
    model, *_ = fitted
    nodes, edges = customers(size=450)
    before = model.predict_proba(nodes, edges=edges)
    assert (before.idxmax(axis=1) == nodes.plan).mean() > 0.9
    last = nodes.index[-1]
    nodes.loc[last, 'plan'] = PLANS[0]
    after = model.predict_proba(nodes, edges=edges)
    assert after.loc[last].equals(before.loc[last])
    assert not after.equals(before)


def test_a_missing_label_column_names_both_mends(fitted):
    model, known, edges, _ = fitted
    without = known.drop(columns='plan')
    with pytest.raises(ValueError, match="'plan'.*Add.*read_labels=False"):
        model.predict(without, edges=edges)
    wanted = model.predict_proba(without, edges=edges, read_labels=False)
    for blank in (np.nan, None, '', ' '):
        assert model.predict_proba(without.assign(plan=blank),
                                   edges=edges).equals(wanted)


@pytest.mark.parametrize('edit, message', [
    (lambda n, e: (n.drop(columns='age'), e), r"nodes lack .*\['age'\]"),
    (lambda n, e: (n.assign(age=n.age.astype(str)), e),
     "'age' holds text.*fitted on numbers"),
    (lambda n, e: (n.assign(region=n.region.cat.codes), e),
     "'region' holds numbers.*fitted on categories"),
    (lambda n, e: (n.assign(plan=1), e), "such as .*1.*none of the fitted"),
    (lambda n, e: (pd.concat([n, n.iloc[[7]]]), e), "'007' stands more than"),
    (lambda n, e: (n.drop('007'), e), "the id '007', which is not"),
    (lambda n, e: (n, e.astype({'source': int})),
     "id 0, .*starts with .'000'"),
    (lambda n, e: (n.reset_index(), e), r"set_index\('id'\)"),
    (lambda n, e: (n, e.drop(columns='target')), r"edges lack .*\['target'\]"),
    (lambda n, e: (n, None), "Pass 'edges='"),
    (lambda n, e: (n, coo_array((5, 5))), r'\(300, 300\)'),
    (lambda n, e: (n.to_numpy(), e), 'must be a pandas DataFrame'),
    (lambda n, e: ({'a': n}, {('a', 'a'): e}), 'one table of nodes'),
    (lambda n, e: (towns(), None), 'fitted on tables'),
    (lambda n, e: (pd.concat([n, n.age], axis=1), e), "are named 'age'"),
])
def test_a_change_in_next_months_table_is_named(fitted, edit, message):
    nodes, edges = edit(*fitted[1:3])
    with pytest.raises((ValueError, TypeError), match=message):
        fitted[0].predict(nodes, edges=edges)


@pytest.mark.parametrize('edit, options, message', [
    (None, dict(label=None), 'Name the column'),
    (None, dict(label='Plan'), r"lack the columns \['Plan'\].*'plan'"),
    (None, dict(label='age'), 'NodeRegressor'),
    (None, dict(label=['plan', 'region']), 'one column at a time'),
    (None, dict(weight='amount'), r"edges lack .*\['amount'\]"),
    (None, dict(source='from'), "'from'.*'source='"),
    (None, dict(weight='source'), 'edges lack'),
    (dict(plan=''), {}, "'plan' holds no label"),
    (dict(plan='gold'), {}, 'at least two classes'),
    (dict(plan=['gold', 'Gold ', 'x'] * 100), {}, "'gold' may mean 'Gold '"),
    (dict(plan=['gold', 'nan', 'x'] * 100), {}, 'may mean a blank'),
    (dict(plan=range(300)), {}, '300 classes for 300 labels'),
    (dict(age=['1,5', '-2,5%', '3'] * 99 + ['?'] * 3), {}, 'pd.to_numeric'),
    (dict(since=['2024-02-03 10:00'] * 300), {}, 'pd.to_datetime'),
    (dict(tags=[[1]] * 300), {}, "'tags' holds values of the kind 'mixed'"),
])
def test_a_bad_fit_is_named_before_any_training(edit, options, message,
                                                monkeypatch):
    monkeypatch.setattr(Trainer, 'run', lambda _: pytest.fail('ran'))
    nodes, edges = customers()
    with pytest.raises(ValueError, match=message):
        quick().fit(nodes.assign(**edit or {}), edges=edges,
                    **{'label': 'plan', **options})


def test_a_column_that_left_its_range_is_named(fitted):
    model, known, edges, _ = fitted
    for name, cells in [('age', known.age * 12 + 900), ('note', 'другое'),
                        ('region', pd.Categorical(['x'] * 300)),
                        ('since', known.since + pd.Timedelta(days=4000)),
                        ('age', np.nan), ('note', None)]:
        with pytest.warns(UserWarning, match=f"'{name}' is now") as caught:
            model.predict(known.assign(**{name: cells}), edges=edges)
        assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        model.predict(known.assign(age=known.age + 1), edges=edges)


def causes(truth, random):
    """Columns of each dtype, each of which tells the class."""
    day = pd.Timestamp('2024-01-01') + pd.to_timedelta(
        7 * random.integers(200, size=len(truth)) + 5 * truth, 'D')
    noise = random.integers(9, size=len(truth)).astype(str)

    def text(no, yes):
        return [f'{yes if is_yes else no}{digit}'
                for is_yes, digit in zip(truth, noise, strict=True)]

    return {
        'nullable': pd.array(truth * 5, 'Int64'),
        'boolean': pd.array(truth, 'boolean'),
        'objects': truth.astype(bool).astype(object),
        # The size of a code says nothing.
        'codes': pd.Categorical(
            2 * random.integers(20, size=len(truth)) + truth),
        'weekday': day,
        'zone': day.tz_localize('Asia/Tokyo'),
        'duration': pd.to_timedelta(
            2 * truth + random.random(len(truth)), 'h'),
        'latin': text('Grade A- ', 'grade A+ '),
        'chinese': text('中国政府', '中国声音'),
        'hindi': text('भारत दिन ', 'भारत दान ')}


@pytest.mark.parametrize('kind', causes(np.zeros(1, int),
                                        np.random.default_rng(0)))
def test_each_dtype_is_learnt_with_its_gaps(kind):
    random = np.random.default_rng(0)
    truth = random.integers(2, size=600)
    nodes = pd.DataFrame({'cause': causes(truth, random)[kind], 'y': truth})
    nodes.loc[::30, 'cause'] = None
    edges = pd.DataFrame(random.integers(600, size=(600, 2)),
                         columns=['source', 'target'])
    model = quick(budget=0.08, directed=False).fit(hide(nodes, 'y'), label='y',
                                                   edges=edges)
    assert model.classes_.tolist() == [0, 1]
    assert model.score(nodes, edges=edges) > 0.93


def test_a_category_is_known_by_its_name_in_any_order_or_type(fitted):
    model, known, edges, _ = fitted
    wanted = model.predict_proba(known, edges=edges)
    for cells in (known.region.cat.reorder_categories([30, 10, 20]),
                  known.region.astype(float).astype('category'),
                  known.region.cat.rename_categories(str)):
        assert model.predict_proba(known.assign(region=cells),
                                   edges=edges).equals(wanted)
    cells = known.region.cat.add_categories(99).copy()
    cells.iloc[-1] = 99
    assert model.predict(known.assign(region=cells), edges=edges).notna().all()


@pytest.mark.parametrize('ids', [
    lambda i: 10**19 + i, lambda i: 10**22 + i, lambda i: f'{i:020}',
    lambda i: (i // 10, i % 10)], ids=['uint64', 'huge', 'zeros', 'pairs'])
def test_ids_stay_as_they_are(ids):
    nodes, edges = customers()
    nodes.index = pd.Index([ids(int(i)) for i in nodes.index])
    edges = pd.DataFrame({end: [ids(int(i)) for i in edges[end]]
                          for end in edges})
    model = quick(directed=False).fit(hide(nodes, 'plan'), label='plan',
                                      edges=edges)
    assert model.predict(nodes, edges=edges).index.equals(nodes.index)
    assert model.score(nodes, edges=edges) > 0.9


def test_ids_that_were_left_in_a_column_are_refused():
    nodes = pd.DataFrame({'customer': [2, 0, 1], 'y': [0, 1, 1]})
    edges = pd.DataFrame({'source': [0], 'target': [1]})
    with pytest.raises(ValueError, match=r"set_index\('customer'\)"):
        quick().fit(nodes, label='y', edges=edges)


def test_ids_that_were_rounded_are_refused():
    nodes, edges = customers()
    nodes.index = 1e19 + 4096.0 * np.arange(300)
    with pytest.raises(ValueError, match='dtype=str'):
        quick().fit(nodes, label='plan', edges=edges)


@pytest.mark.parametrize('classes', [[-1, 1, 5], [False, True, True]])
def test_any_whole_number_can_be_a_class(classes, tmp_path):
    nodes, edges = customers()
    nodes['plan'] = nodes.plan.map(dict(zip(PLANS, classes, strict=True)))
    quick(directed=False).fit(hide(nodes, 'plan'), label='plan',
                              edges=edges).save(tmp_path / 'model')
    model = NodeClassifier.load(tmp_path / 'model')
    assert model.predict(nodes, edges=edges).dtype == nodes.plan.dtype
    assert model.score(nodes, edges=edges) > 0.9


def test_several_labels_and_numbers_give_tables():
    nodes, edges = customers()
    plan = nodes.pop('plan')
    for kind, labels in [
            ('labels', {'a': plan == PLANS[0], 'b': plan == PLANS[1]}),
            ('numbers', {'a': 1e6 * (plan == PLANS[0]), 'b': nodes.age / 2})]:
        table = nodes.assign(**labels)
        model = quick(kind, budget=0.1, directed=False).fit(
            hide(table, 'a', 'b'), label=['b', 'a'], edges=edges)
        predicted = model.predict(table, edges=edges)
        assert list(predicted) == ['b', 'a']
        assert predicted.index.equals(nodes.index)
        assert r2_score(table[['b', 'a']], predicted) > 0.85
    low, high = model.predict_interval(table, edges=edges)
    assert ((low < predicted) & (predicted < high)).all(axis=None)


def test_an_outlier_is_named_by_its_column_and_id():
    nodes, edges = customers()
    nodes.loc['042', 'age'] = 99999
    with pytest.raises(ValueError, match="Column 'age'.*at node '042'"):
        NodeRegressor().fit(nodes, label='age', edges=edges)


def test_edges_in_every_form_give_the_same_fit():
    nx = pytest.importorskip('networkx')
    nodes, edges = customers()
    nodes = hide(nodes[['age', 'note', 'plan']], 'plan')
    edges['weight'] = 1.0 + np.arange(len(edges)) % 3
    ends = [nodes.index.get_indexer(edges[end]) for end in edges.columns[:2]]
    graph = nx.from_pandas_edgelist(edges, edge_attr=True)
    graph.add_nodes_from(
        (name, row.dropna().to_dict()) for name, row in nodes.iterrows())

    def shares(data, edges=None, **names):
        model = quick(directed=False).fit(data, label='plan', edges=edges,
                                          **names)
        return model.predict_proba(data, edges=edges).loc[nodes.index]

    wanted = shares(nodes, edges)
    assert not wanted.equals(shares(nodes, edges.drop(columns='weight')))
    for found in (
            shares(nodes, edges.set_axis(['a', 'b', 'c'], axis=1), source='a',
                   target='b', weight='c'),
            shares(nodes, coo_array((edges.weight, ends), (300, 300)).tocsr()),
            shares(graph)):
        assert found.equals(wanted)


@pytest.mark.parametrize('form', ['numbers', 'categories', 'edge_attr'])
def test_the_edges_further_columns_are_used(form):
    data = towns(size=600)
    data.edge_attr = torch.rand(data.num_edges, 2)
    is_large = data.edge_attr[:, 1] > 0.965
    data.y = torch.isin(torch.arange(600), data.edge_index[:, is_large]).long()
    if form == 'edge_attr':
        model = quick(budget=0.1).fit(data)
        assert model.score(data) > 0.9 and model.n_features_in_ == 4
        data.edge_attr = data.edge_attr[:, :1]
        with pytest.raises(ValueError, match="'edge_attr' of 2 columns"):
            model.predict(data)
        return
    nodes = pd.DataFrame({'y': data.y})
    edges = pd.DataFrame(data.edge_index.t().numpy(),
                         columns=['source', 'target'])
    edges['amount'] = (data.edge_attr[:, 1].numpy() if form == 'numbers' else
                       pd.Categorical(np.where(is_large, 'wire', 'card')))
    model = quick(budget=0.1).fit(hide(nodes, 'y'), label='y', edges=edges)
    assert model.score(nodes, edges=edges) > 0.9


@pytest.mark.parametrize('directed', [None, True])
def test_edge_columns_ignore_loops_and_by_default_directions(directed):
    data = towns()
    data.edge_attr = torch.rand(data.num_edges, 2)
    model = quick(directed=directed).fit(data)
    wanted = model.predict_proba(data)
    data.edge_index = torch.cat([data.edge_index, torch.zeros(2, 9).long()], 1)
    data.edge_attr = torch.cat([data.edge_attr, torch.ones(9, 2)])
    assert model.predict_proba(data).equal(wanted)
    data.edge_index = data.edge_index.flip(0)
    assert torch.allclose(model.predict_proba(data), wanted) != bool(directed)
