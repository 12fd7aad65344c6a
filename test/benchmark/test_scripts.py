"""The other scripts with ``--quick``, and the parts that they share."""
import json
import re

import numpy as np
import pytest
import torch
from scipy import stats

from common import cli, intervals, timing
from common.settings import Settings
from common.store import Store
from paper import sbm_graphs, tables
from speed.contest import Bench, Contender


def test_paper(run, real_data, tmp_path, monkeypatch):
    real_data('Planetoid', 'Cora')
    out = run('paper', '--quick', '--out', tmp_path)
    assert 'Geom-GCN-I (quoted)' in out
    assert len(list(tmp_path.glob('figure?.png'))) == 3
    monkeypatch.setattr('common.training.prepare',
                        None)  # Nothing runs again.
    assert run('paper', 'table3', 'table5', '--quick', '--out',
               tmp_path).split('table5')[0] in out


def test_point_cloud(run, real_data, tmp_path):
    real_data('ShapeNet', '')
    out = run('point_cloud', '--quick', '--out', tmp_path, '--figure',
              tmp_path / 'clouds.png')
    assert float(re.search(r'3-NN vote +\| ([\d.]+)', out)[1]) > 85
    assert (tmp_path / 'clouds.png').exists()


def test_sbm(run, tmp_path):
    out = run('sbm', '--quick', '--out', tmp_path)
    sizes = list(map(int, re.findall(r'^\|[^|]+\| (\d+) ', out, re.MULTILINE)))
    assert len(sizes) == 9
    assert max(sizes) < 1.1 * min(sizes)


def test_filters(run, tmp_path):
    run('filters', '--quick', '--out', tmp_path)
    rows = json.loads((tmp_path / 'filters.json').read_text())['rows']
    assert [row['error'] <= 1e-4 for row in rows] == [True] * 5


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


def test_peak_memory():
    def step():
        for _ in range(3):
            torch.ones(10**6)
        np.ones(10**6)

    assert timing.peak_megabytes(step) == pytest.approx(12, abs=0.1)


def test_store_serves_only_the_same_settings(tmp_path):
    file = tmp_path / 'a.jsonl'
    first, second = Store(file), Store(file)
    assert first.get({'lr': 1, 'run': 0}, lambda: {'test': 1}) == {'test': 1}
    assert second.get({'lr': 2, 'run': 0}, lambda: {'test': 2}) == {'test': 2}
    with pytest.raises(ZeroDivisionError):
        second.get({'lr': 3}, lambda: 1 / 0)
    # As a Windows editor would save it.
    file.write_text(file.read_text() + '\n', 'utf-8-sig', newline='\r\n')
    resumed = Store(file)
    assert [resumed.get({'run': 0, 'lr': lr}, None)['test']
            for lr in (1, 2)] == [1, 2]
    assert {'lr': 3} not in resumed


@pytest.mark.parametrize('text, message', [('{"format": 1, "sett', 'line 1'),
                                           ('{"format": 2}', 'upgrade'),
                                           ('{"format": 1, "settings": {}}',
                                            'line 1')])
def test_store_refuses_what_it_cannot_read(tmp_path, text, message):
    (tmp_path / 'a.jsonl').write_text(text)
    with pytest.raises(cli.UsageError, match=message):
        Store(tmp_path / 'a.jsonl')


def test_paired_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 10))
    low, high = stats.ttest_rel(first, second).confidence_interval()
    assert intervals.difference(first, second).endswith(
        f'({low:+.2f}, {high:+.2f})')


def test_alpha_is_chosen_on_each_runs_validation_nodes():
    class Fixed:
        def values(self, settings: Settings, name):
            alpha = settings.options['alpha']
            if name == 'val':
                return -np.abs(alpha - np.array([0.1, 0.6]))
            return np.array([-alpha, -alpha])

    alphas, scores = tables._alpha_choice(Fixed(), 'Cora')
    assert alphas.tolist() == (-scores).tolist() == [0.1, 0.6]


@pytest.mark.parametrize('task, inside, between', [('CLUSTER', 0.55, 0.25),
                                                   ('PATTERN', 0.5, 0.5)])
def test_edge_probabilities(task, inside, between):
    edges, pairs = np.zeros(2), np.zeros(2)
    for graph in sbm_graphs.generate(task, 60):
        assert graph.is_undirected()
        if task == 'CLUSTER':
            assert torch.equal(graph.x[graph.x > 0] - 1, graph.y[graph.x > 0])
            assert graph.x.count_nonzero() == 6
        source, target = graph.y[graph.edge_index]
        size = int((graph.y == 1).sum())
        assert 5 <= size <= 34
        edges += [int(((target == 1) & (source == 1)).sum()),
                  int(((target == 1) & (source != 1)).sum())]
        pairs += [size * (size - 1), size * (len(graph.y) - size)]
    np.testing.assert_allclose(edges / pairs, [inside, between], atol=0.02)
