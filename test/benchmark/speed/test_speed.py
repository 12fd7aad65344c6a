import json
import re
import shutil

import pytest
import torch
from torch_geometric.data import Data

from common import cli, outputs
from speed.contest import Bench, Contender


def test_speed(run, tmp_path):
    out = run('speed', '--quick', '--threads', 1, '--json',
              tmp_path / 'a.json')
    assert 'best peer / ours' in out
    assert (tmp_path / 'a.png').exists()


def test_a_case_merges_into_stored_results(run, tmp_path, monkeypatch):
    x = torch.rand(200, 200).where(torch.rand(200, 200) < 0.05, 0)
    y = torch.arange(200) % 3
    data = Data(x, torch.randint(200, (2, 500)), y=y, train_mask=y > 0,
                val_mask=y < 2)
    monkeypatch.setattr('common.datasets.load', lambda *_: data)
    file = tmp_path / 'speed.json'
    shutil.copy(cli.REPOSITORY / 'benchmark/speed/results/speed.json', file)
    before = json.loads(file.read_bytes())
    others = [r for r in before['records'] if r['case'] != 'sparse_features']
    for _ in range(2):
        assert 'Gain of TaylorConv, sparse' in run(
            'speed', '--quick', '--threads', 1, '--case', 'sparse_features',
            '--json', file, '--merge')
        after = json.loads(file.read_bytes())
        new, after['records'] = after['records'][-3:], after['records'][:-3]
        assert after == {**before, 'records': others}
        assert {**after, **new[0]}['versions']['torch'] == torch.__version__

    shutil.copy(outputs.DOCS / 'performance.md', tmp_path)
    monkeypatch.setattr(outputs, 'DOCS', tmp_path)
    run('speed', '--publish', file)
    assert 'Gain of' in (tmp_path / 'performance.md').read_text('utf-8')


def test_contenders_must_agree(tmp_path):
    bench = Bench(tmp_path, 'cpu', quick=True)
    contenders = {'ours': Contender(torch.sin, []),
                  'other': Contender(torch.tanh, [])}
    with pytest.raises(cli.UsageError, match='different results'):
        bench.steps(contenders, *bench.signals(5, 2))


@pytest.mark.parametrize('folder', ['speed/results', 'results'])
def test_publishing_our_results_changes_no_table(run, folder, tmp_path,
                                                 monkeypatch):
    page = (outputs.DOCS / 'performance.md').read_text(encoding='utf-8')
    (tmp_path / 'performance.md').write_text(
        re.sub(r'(?s)(<!-- ratios -->).*?(?=<!-- end)', r'\1', page), 'utf-8')
    monkeypatch.setattr(outputs, 'DOCS', tmp_path)
    assert 'were not run now' in run(
        'speed', '--publish', cli.REPOSITORY / 'benchmark' / folder /
        'speed.json')
    assert (tmp_path / 'performance.md').read_text(encoding='utf-8') == page
    assert (tmp_path / 'figures' / 'speed.png').exists()
