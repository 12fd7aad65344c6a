import statistics
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch_geometric.utils import is_undirected

from common import datasets, training
from common.models import MODELS, settings_for, settings_used
from common.settings import Settings


def test_default_run(compare, capsys):
    results = compare()
    assert [r['model'] for r in results] == ['gcn', 'type1', 'type2', 'type3',
                                             'type4']
    assert [r['settings']['layers'] for r in results] == [2, 2, 2, 1, 1]
    for result in results:
        assert result['dataset'] == 'Digits'
        assert result['accuracy_mean'] == statistics.fmean(
            result['accuracies'])
        assert result['epoch_ms'] > 0
    out = capsys.readouterr().out
    assert '--dataset Cora' in out
    assert out.splitlines()[-1].startswith('| Digits')


@pytest.mark.parametrize('model', MODELS)
def test_each_model_learns(compare, model):
    result, = compare('--dataset', 'DIGITS', '--model', model.upper(),
                      '--runs', 1, '--lr', 0.02, '--dropout', 0.2,
                      epochs=200 if model == 'gin' else 100)  # It is slower.
    assert result['model'] == model
    assert result['accuracy_mean'] > 80


def test_run_i_has_seed_plus_i(compare):
    both, = compare('--model', 'type1', '--seed', '4')
    second, = compare('--model', 'type1', '--seed', '5', '--runs', '1')
    assert both['accuracies'][1] == second['accuracies'][0]
    assert both['accuracies'][0] != both['accuracies'][1]


@pytest.mark.parametrize('arguments, message', [
    (['--dataset', 'Kora'], 'choose from Cora, CiteSeer'),
    (['--model', 'type5'], 'type1, type2'),
    (['--matrix', 'x'], 'random_walk'),
    (['--runs', '0'], 'at least 1'),
    (['--dropout', 'nan'], 'below 1'),
    (['--device', 'abacus'], 'not available'),
    (['--json', '.'], 'cannot write'),
])
def test_bad_options(compare, capsys, arguments, message):
    with pytest.raises(SystemExit):
        compare(*arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize('arguments, message', [
    ('--model appnp --K 3', '--K would be ignored by appnp; it is for cheb, '),
    ('--model gcn mlp --matrix neighbor', '--matrix .* by gcn, mlp'),
    ('--model taylornet deep --shift_scale 1', '--shift_scale'),
    ('--model taylornet --layers 3', '--layers'),
    ('--model type3 --hidden 8', 'add --layers 2'),
    ('--model gcn --layers 1 --hidden 8', 'no hidden units'),
    ('--model mine.py:Net --dropout 0', '--dropout'),
    ('--model mine.py:Net --tuned', '--tuned .* it is for mlp, gcn'),
    ('--model auto --prepare_features', '--prepare_features'),
    ('--model auto --patience 5', '--patience'),
    ('--budget 2', 'it is for auto')])
def test_an_option_that_no_model_uses_raises(compare, arguments, message):
    with pytest.raises(SystemExit, match=message):
        compare(*arguments.split(), epochs=None)


@pytest.mark.parametrize('model', MODELS)
def test_each_option_counts_for_just_the_models_that_take_it(model, save):
    start = settings_for(str(save()), model, 'own', epochs=4)

    def losses(**changes):
        return training.train_once(replace(start, **changes), Path(), 0,
                                   0)[1].loss

    for name, value in {'matrix': 'laplacian', 'layers': 3, 'K': 1, 'lr': 0.1,
                        'shift_scale': 1, 'hidden': 8, 'dropout': 0.1}.items():
        assert (losses(**{name: value}) != losses()) == (
            name in settings_used(model, start.layers)), name


def test_an_option_reaches_only_its_models(compare):
    results = compare('--model', 'appnp', 'type3', 'taylornet', '--K', 3,
                      '--matrix', 'neighbor', '--layers', 3)
    assert [[r['settings'][name] for name in ('K', 'matrix', 'layers')]
            for r in results] == [[2, 'gcn', 3], [3, 'neighbor', 3],
                                  [3, 'neighbor', 2]]


def test_early_stopping(compare, save, monkeypatch):
    histories, fit = [], training.train.fit
    monkeypatch.setattr(training.train, 'fit', lambda *args, **options: (
        histories.append(fit(*args, **options)) or histories[-1]))
    compare('--dataset', save(), '--model', 'mlp', '--patience', 3,
            epochs=1000)
    assert [len(h.loss) - 1 - h.best_epoch for h in histories] == [3, 3]


def test_the_table_pairs_each_model_with_the_first(compare, save, capsys):
    results = compare('--dataset', 'Digits', save(), '--model', 'mlp', 'gcn',
                      '--split', '60/20/20')
    rows = [[cell.strip() for cell in line.split('|')[1:]]
            for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[1] for row in rows] == ['60/20/20'] * 4
    for i in (0, 2):
        gap = results[i + 1]['accuracy_mean'] - results[i]['accuracy_mean']
        assert rows[i][5] == ''
        assert rows[i + 1][5].startswith(f'{gap:+.2f} (')


def test_a_small_graph_trains_on_one_thread(compare, monkeypatch):
    def threads(*arguments):
        torch.set_num_threads(2)
        result, = compare('--model', 'mlp', *arguments, epochs=1)
        assert torch.get_num_threads() == 2
        return result['threads']

    assert threads() == 1
    assert threads('--threads', 2) == 2
    monkeypatch.setattr('accuracy.citation.SMALL_GRAPH', 1000)
    assert threads() == 2


def test_missing_split(compare):
    with pytest.raises(SystemExit, match="Digits has no 'public' split"):
        compare('--split', 'public')


def test_failed_download_is_one_line(compare, monkeypatch):
    def fail(self):
        raise OSError('no route to host\nand more')

    monkeypatch.setattr(datasets.datasets.Planetoid, 'download', fail)
    with pytest.raises(SystemExit, match='Cora.*no route to host') as stop:
        compare('--dataset', 'cora')
    assert '\n' not in str(stop.value)


def test_random_split_is_10_30_60():
    data = datasets.with_split(datasets.load('Digits', Path()), 'random', 0, 0)
    masks = torch.stack([data.train_mask, data.val_mask, data.test_mask])
    assert masks.sum(dim=1).tolist() == [180, 539, 1078]
    assert (masks.sum(dim=0) == 1).all()


def test_fixed_splits_and_direction(real_data):
    root = real_data('WebKB', 'texas').parent
    settings = Settings('Texas', 'gcn', 'geom-gcn')
    graph = datasets.load('Texas', root, 'geom-gcn')
    _, data = training.prepare(settings, root, seed=5, run=13)
    assert torch.equal(data.val_mask, graph.val_mask[:, 3].bool())
    assert is_undirected(data.edge_index)
    assert data.x.max() == 1 < data.x.sum(dim=1).min()
    assert not is_undirected(
        datasets.load('Texas', root, directed=True).edge_index)


def test_citation_features_are_row_normalised(real_data):
    data = datasets.load('Cora', real_data('Planetoid', 'Cora').parent)
    torch.testing.assert_close(data.x.sum(dim=1), torch.ones(2708))
