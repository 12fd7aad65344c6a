import inspect
import json
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from accuracy import spaces, tuned
from common import training
from common.models import settings_for
from common.runner import Runner
from common.settings import Settings
from common.store import OURS
from reference import assert_near
from torch_geometric_tgcn import TaylorNet


def outcomes(folder, model, stage='trial'):
    found = tuned.trials(Runner('accuracy', folder), 'Digits', 'random', model,
                         stage)
    return [(trial['values'], trial['val']) for trial in found]


def test_a_stopped_search_ends_as_an_unbroken_one(run, tmp_path, monkeypatch):
    options = ('tune', '--quick', '--model', 'mlp', '--trials', 8, '--out')
    run(*options, tmp_path / 'whole')

    calls, train_once = [], training.train_once

    def stopping(*args, **kwargs):
        calls.append(args)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return train_once(*args, **kwargs)

    monkeypatch.setattr(training, 'train_once', stopping)
    with pytest.raises(SystemExit):
        run(*options, tmp_path / 'broken')
    run(*options, tmp_path / 'broken')
    assert len(calls) == 8 + 1 + 3 * 4
    for stage in ('trial', 'finalist'):
        assert outcomes(tmp_path / 'broken', 'mlp', stage) == outcomes(
            tmp_path / 'whole', 'mlp', stage)


def test_finished_searches_print_without_their_data(run, monkeypatch):
    monkeypatch.setattr('common.datasets.load', None)
    monkeypatch.setattr('common.store.check_writable', None)
    rows = run('tune').splitlines()[2:]
    assert len(rows) == len(tuned.TASKS) * len(tuned.MODELS)


def test_resumes_no_other_search(run, tmp_path, monkeypatch):
    options = ('tune', '--dataset', 'Digits', '--model', 'mlp', '--out',
               tmp_path)
    run(*options, '--quick')
    with pytest.raises(SystemExit, match='another --out'):
        run(*options)
    monkeypatch.setitem(spaces.FIXED, 'hidden', 8)
    with pytest.raises(SystemExit, match='another --out'):
        run(*options, '--quick')


def test_the_scripts_defaults_are_taylornets():
    defaults = inspect.signature(TaylorNet).parameters
    first, = spaces.first_trials('taylornet')
    settings = settings_for('Digits', 'taylornet', 'random')
    for name in spaces.OWN['taylornet']:
        assert first[name] == defaults[name].default
    for name in ('K', 'dropout'):
        assert getattr(settings, name) == defaults[name].default
    assert tuple(spaces.OWN) == tuned.MODELS


def test_a_peer_can_have_rows_of_unit_length():
    settings = settings_for('Digits', 'gcn', 'random')
    plain, rescaled = (
        training.prepare(replace(settings, options={'rescale': rescale}),
                         Path(), 0, 0)[1].x for rescale in (False, True))
    assert_near(rescaled, plain / plain.square().sum(dim=1).mean().sqrt())


def test_every_model_gets_the_same_trials_and_no_test_label(
        run, tmp_path, monkeypatch):
    seen, fit = [], training.train.fit

    def spy(model, data, **options):
        seen.append(data.keys())
        return fit(model, data, **options)

    monkeypatch.setattr(training.train, 'fit', spy)
    run('tune', '--quick', '--out', tmp_path)
    assert [len(outcomes(tmp_path, model)) for model in spaces.OWN] == [2] * 7
    assert not any('test_mask' in keys for keys in seen)

    run('citation', '--model', 'taylornet', '--tuned', tmp_path, '--runs', 1,
        '--hidden', 8, '--json', tmp_path / 'out.json')
    result, = json.loads((tmp_path / 'out.json').read_text())
    best = tuned.best_trial(Runner('accuracy', tmp_path), 'Digits', 'random',
                            'taylornet')
    assert best['val'] == max(
        val for _, val in outcomes(tmp_path, 'taylornet', 'finalist'))
    assert best['val'] == pytest.approx(100 * statistics.fmean(
        training.steady_val_score(training.train_once(
            Settings(**best['settings']), Path(), training.CHOICE_SEED, i)[1])
        for i in range(5)), abs=1e-3)
    assert result['settings'] == {**best['settings'], 'hidden': 8, 'seed': 0}


@pytest.mark.parametrize('arguments', [
    ['--model', 'taylornet'],
    ['--dataset', 'Cora', '--split', 'public', '--model', 'type1'],
    ['--dataset', 'Texas', '--split', 'geom-gcn', '--model', 'mlp',
     '--directed']])
def test_says_that_there_are_no_tuned_settings(run, arguments):
    with pytest.raises(SystemExit, match='no tuned settings'):
        run('citation', '--tuned', *arguments)


@pytest.mark.parametrize('task', tuned.TASKS)
def test_the_committed_searches_are_equally_long(task):
    ours = Runner('accuracy', OURS)
    counts = {len(tuned.trials(ours, *task, model))
              for model in spaces.OWN}
    assert len(counts) == 1 < counts.pop()
    for model in spaces.OWN:
        assert len(tuned.trials(ours, *task, model, 'finalist')) == 3


def test_accuracy_script(run, real_data, tmp_path):
    real_data('WebKB', 'texas')
    out = run('accuracy', '--quick', '--out', tmp_path)
    assert 'a term for each direction' in out
    assert 'TaylorNet / APPNP' in out
    stored = (tmp_path / 'accuracy' / 'Texas.jsonl').read_text().splitlines()
    for record in map(json.loads, stored):
        assert ('test' in record['result']) != record['settings']['for_choice']
