import re

import numpy as np
import pytest
import torch

from common.runner import Runner
from common.settings import Settings
from paper import best_chance, sbm_graphs, tables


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


def test_alpha_is_chosen_on_each_runs_validation_nodes(monkeypatch):
    def values(runner, settings, name):
        alpha = settings.options['alpha']
        if name == 'val':
            return -np.abs(alpha - np.array([0.1, 0.6]))
        return np.array([-alpha, -alpha])

    monkeypatch.setattr(tables, 'values', values)
    alphas, scores = tables._alpha_choice(None, 'Cora')
    assert alphas.tolist() == (-scores).tolist() == [0.1, 0.6]


def test_both_models_get_as_many_trials_on_validation_nodes(monkeypatch):
    tried = []

    def scores(runner, trials, part):
        assert part == 'val'
        tried.extend(map(repr, trials))
        return np.array([[trial.settings.lr + trial.settings.options.get(
            'beta', 0)] for trial in trials])

    monkeypatch.setattr(best_chance, '_scores', scores)
    runner = Runner('paper', None)
    assert best_chance._best_gcn(runner, 'Cora').settings.lr == 0.05
    assert len(set(tried)) == 32
    tried.clear()
    best = best_chance._best_type2(runner, 'Cora').settings
    assert (best.lr, best.options['beta'], len(set(tried))) == (0.05, 1, 32)


def test_the_shift_has_a_decay_of_its_own(monkeypatch):
    def keep(*args, build=best_chance.training.models.build):
        models.append(build(*args))
        return models[-1]

    models = []
    monkeypatch.setattr('common.models.build', keep)
    settings = Settings('Digits', 'type2', epochs=3, options={'beta': 1.0})
    for decay in (0, 1):
        best_chance._train(settings, decay, None, 'val', 0)
    free, decayed = (model.convs[-1].beta for model in models)
    # The last layer's shift has no gradient on a node without a label.
    assert (free == 1).float().mean() > 0.8
    assert (decayed < 1).all()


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
