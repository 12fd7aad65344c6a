"""``citation.py --model auto``, and the predictor's table."""
import json
import re

import numpy as np
import pytest

from accuracy import baselines, runs
from common import datasets, tables, tasks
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
        def spy(model, data, fit=kind.fit):
            found.append((model, data))
            return fit(model, data)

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
