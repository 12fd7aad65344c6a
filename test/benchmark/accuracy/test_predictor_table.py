"""``citation.py --model auto``, and the predictor's table."""
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data

from accuracy import baselines, boosting, runs
from common import datasets, splits, tables, tasks
from common.runner import Runner
from torch_geometric_tgcn import NodeClassifier, NodeRegressor


@pytest.fixture
def targets(arrays):
    y = arrays['y']
    return {'multiclass': y, 'multilabel': np.c_[y > 0, y < 2],
            'regression': 500 + 100 * (y + 0.1 * arrays['x'][:, 0])}


@pytest.fixture
def root(save, targets, tmp_path):
    """Small graphs under the names of the table's three files."""
    for name, y in zip(('squirrel_filtered', 'pcg', 'us_county'),
                       targets.values(), strict=True):
        save(f'Own/{name}.npz', y=y)
    return tmp_path


@pytest.mark.parametrize('model', baselines.LABELS)
@pytest.mark.parametrize('name', datasets.OWN[:3])
def test_each_baseline_learns_each_task(name, model, root):
    settings = Runner('accuracy', root, epochs=40).shortened(
        baselines.candidates(name, 'own', model)[1])
    assert runs.train(settings, root, 'cpu', 0, False)['test'] > 60


def test_boosting_sees_the_labels_around_a_node_but_not_its_own():
    path = csr_array([[0, 1, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5],
                      [0, 0, 1, 0]])
    y = torch.tensor([[1.0], [10], [100], [1000]])
    found = boosting._labels_around(path, y, torch.arange(4) < 3).toarray()
    assert np.allclose(found, [[10, 100], [50.5, np.nan], [10, 1], [100, 10]],
                       equal_nan=True)


def test_twenty_labels_of_each_class_leave_all_others_to_test():
    y = torch.arange(100) % 3
    masks = splits.masks(Data(y=y), '20-labels', 0, 0).values()
    assert [y[mask].bincount().tolist() for mask in masks] == [
        [15] * 3, [5] * 3, [14, 13, 13]]
    assert (sum(masks) == 1).all()


def test_baselines_are_chosen_on_validation_nodes(run, root):
    out = run('accuracy', 'predictor', '--only', 'baselines', '--dataset',
              'us_county', '--quick', '--root', root, '--out', root / 'out')
    text = (root / 'out/accuracy/us_county.jsonl').read_text()
    assert str(root) not in text
    records = [(r['settings'], r['result'])
               for r in map(json.loads, text.splitlines())]
    for model in baselines.LABELS:
        own = [record for record in records if record[0]['model'] == model]
        trials = [record for record in own if record[0]['for_choice']]
        assert len(trials) == len(baselines.CANDIDATES[model])
        assert not any('test' in result for _, result in trials)
        best, _ = max(trials, key=lambda record: record[1]['val'])
        assert [key for key, _ in own if not key['for_choice']] == [
            {**best, 'for_choice': False, 'run': i} for i in range(2)]
    assert re.search(r'us_county +\| 60/20/20 +\| R²', out)
    assert 'Ours' not in out


@pytest.mark.parametrize('arguments', [[], ['predictor', '--publish']])
def test_a_part_is_not_published(run, arguments, capsys):
    with pytest.raises(SystemExit):
        run('accuracy', *arguments, '--only', 'auto')
    assert '--only is for' in capsys.readouterr().err


@pytest.fixture
def fitted(monkeypatch):
    """Each predictor that was fitted, with the graph that it saw."""
    found = []
    for kind in (NodeClassifier, NodeRegressor):
        def spy(model, data, fit=kind.fit, **tables):
            found.append((model, data))
            return fit(model, data, **tables)

        monkeypatch.setattr(kind, 'fit', spy)
    return found


@pytest.mark.parametrize('task, metric', [
    ('multiclass', 'accuracy'), ('multilabel', 'ROC AUC'),
    ('regression', 'R2')])
def test_auto_sees_the_stored_graph_and_no_test_label(
        task, metric, compare, save, arrays, targets, fitted):
    result, = compare('--dataset', save(y=targets[task]), '--model', 'auto',
                      '--budget', 0.1, '--runs', 1, epochs=None)
    assert result['metric'] == metric
    assert result['accuracy_mean'] > 80
    (model, data), = fitted
    assert result['val_accuracies'] == pytest.approx([100 * model.val_score_],
                                                     abs=1e-3)
    for key in ('x', 'edge_index', 'train_mask', 'val_mask'):
        assert np.array_equal(data[key], arrays[key])
    assert np.array_equal(tasks.is_labelled(data.y), ~arrays['test_mask'])


@pytest.mark.parametrize('name, flags, directed', [
    ('pcg', [], None), ('pcg', ['--no-directed'], False),
    ('squirrel_filtered', [], False),
    ('squirrel_filtered', ['--directed'], True)])
def test_auto_is_told_what_directions_mean(name, flags, directed, compare,
                                           root, fitted):
    compare('--dataset', name, '--root', root, '--model', 'auto', '--budget',
            0.02, '--runs', 1, *flags, epochs=None)
    assert [model.directed for model, _ in fitted] == [directed]


def test_auto_without_features_and_with_a_class_in_test_alone(
        compare, save, arrays, fitted):
    y = np.where(np.arange(150) < 140, arrays['y'] + 1, 0)
    result, = compare('--dataset', save(x=..., y=y), '--model', 'auto',
                      '--budget', 0.05, '--runs', 1, epochs=None)
    (model, data), = fitted
    hits = model.predict(data).numpy() == y
    assert result['accuracy_mean'] == pytest.approx(100 * hits[100:].mean())


def test_the_table_has_both_scores_of_one_fit(run, root, fitted):
    options = ('accuracy', 'predictor', '--dataset', 'squirrel_filtered',
               '--quick', '--root', root, '--out', root / 'out')
    run(*options, '--only', 'auto')
    stored = [json.loads(line)['result'] for line in
              (root / 'out/accuracy/auto.jsonl').read_text().splitlines()]
    header, _, row = ([cell.strip(' *') for cell in line.split('|')]
                      for line in run(*options).splitlines()[-3:])
    cells = dict(zip(header, row, strict=True))
    assert len(fitted) == len(stored) == 2
    assert cells['Graph'] == 'squirrel_filtered'
    assert cells['Published best'] == '45.0'
    for label, reads in (('Ours', True), ('Ours, no labels read', False)):
        assert cells[label] == tables.spread([
            100 * np.mean(model.predict(data, read_labels=reads).numpy()[100:]
                          == np.arange(100, 150) % 3)
            for model, data in fitted])
    assert stored[0]['weights'] == pytest.approx(fitted[0][0].weights_,
                                                 abs=1e-4)
    assert stored[0]['cpu_seconds'] > 0


@pytest.fixture
def wards(tmp_path):
    """A ring of 400 wards, under the name of one of the study's tables."""
    ids = pd.Index([f'E{i}' for i in range(400)], name='ward')
    size = np.random.default_rng(0).normal(size=400)
    (tmp_path / 'Tables').mkdir()
    pd.DataFrame({'size': size, 'income': 30 + 5 * size}, ids).to_csv(
        tmp_path / 'Tables/london_income_nodes.csv')
    pd.DataFrame({'source': ids, 'target': np.roll(ids, 1)}).to_csv(
        tmp_path / 'Tables/london_income_edges.csv', index=False)
    return ('--dataset', 'london_income', '--quick', '--root', tmp_path,
            '--out', tmp_path / 'out')


def last_row(text):
    return [cell.strip() for cell in text.splitlines()[-1].split('|')[1:-1]]


def test_tables_and_encoded_columns_get_the_same_labels(run, wards, fitted):
    name, _, *scores, _ = last_row(run('accuracy', 'predictor_tables', *wards))
    assert name == 'london_income' and min(map(float, scores)) > 90
    (_, data), (_, nodes) = fitted[:2]
    assert nodes.income.isna().tolist() == data.y.isnan().flatten().tolist()


def test_the_reported_score_is_held_against_all_others(run, wards, fitted):
    labels, count, gap, *_ = last_row(run('accuracy', 'predictor_reported',
                                          *wards))
    assert (labels, count) == ('300', '2') and abs(float(gap)) < 2
    _, data = fitted[-1]
    assert 'val_mask' not in data and (~data.y.isnan()).sum() == 300


def test_a_budget_is_compared_with_the_default(run, wards, fitted):
    run('accuracy', 'predictor_budgets', *wards)
    assert sorted(model.budget for model, _ in fitted) == pytest.approx(
        [0.004, 0.004, 0.02, 0.02])
