import re

import pytest
import torch

from common import cli, outputs
from speed.contest import Bench, Contender


def test_speed(run, tmp_path):
    out = run('speed', '--quick', '--threads', 1, '--json',
              tmp_path / 'a.json')
    assert 'best peer / ours' in out
    assert (tmp_path / 'a.png').exists()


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
