import json
import statistics
from pathlib import Path

import pytest
import torch
from torch_geometric.utils import is_undirected

from common import datasets, training
from common.models import MODELS
from common.settings import Settings


@pytest.fixture
def run(run, tmp_path):
    def call(*arguments):
        file = tmp_path / 'new folder' / 'out.json'
        print(run('citation', '--root', tmp_path, '--epochs', 3, '--runs', 2,
                  '--json', file, *arguments), end='')
        return json.loads(file.read_text())

    return call


def test_default_run(run, capsys):
    results = run()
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
def test_each_model_learns(run, model):
    result, = run('--dataset', 'DIGITS', '--model', model.upper(), '--epochs',
                  '100', '--runs', '1', '--lr', '0.02', '--dropout', '0.2')
    assert result['model'] == model
    assert result['accuracy_mean'] > 80


def test_run_i_has_seed_plus_i(run):
    both, = run('--model', 'type1', '--seed', '4')
    second, = run('--model', 'type1', '--seed', '5', '--runs', '1')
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
def test_bad_options(run, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run(*arguments)
    assert message in capsys.readouterr().err


def test_missing_split(run):
    with pytest.raises(SystemExit, match="Digits has no 'public' split"):
        run('--split', 'public')


def test_failed_download_is_one_line(run, monkeypatch):
    def fail(self):
        raise OSError('no route to host\nand more')

    monkeypatch.setattr(datasets.datasets.Planetoid, 'download', fail)
    with pytest.raises(SystemExit, match='Cora.*no route to host') as stop:
        run('--dataset', 'cora')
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
