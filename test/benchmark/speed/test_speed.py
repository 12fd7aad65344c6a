import json
import re
import shutil
import time
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

from common import cli, files, outputs
from speed import layers, report, runs
from speed.contest import Bench, Contender
from torch_geometric_tgcn import backend

RELEASED = Path(__file__).parent / 'speed_0.1.0.json'
TIMES = Path('benchmark/speed/results/speed_times.md')


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """Copies the pages and the README with empty tables, and reads them."""
    originals = outputs.documents('performance.md')
    monkeypatch.setattr(outputs, 'DOCS', tmp_path / 'docs')
    copies = [tmp_path / file.relative_to(cli.REPOSITORY)
              for file in originals]
    for original, copy in zip(originals, copies, strict=True):
        files.write_text(copy, re.sub(
            r'(?s)(<!-- (?!end).*? -->).*?(?=<!-- end)', r'\1',
            original.read_text('utf-8')))
    return lambda: ''.join(copy.read_text('utf-8') for copy in copies)


def test_speed(run, tmp_path):
    out = run('speed', '--quick', '--threads', 1, '--json',
              tmp_path / 'a.json')
    for text in ('Geometric mean', 'message hook', 'lightgcn.py', 'float64'):
        assert text in out
    assert ('| fast' in out) == backend.has_fused()
    assert (tmp_path / 'a.png').exists()


def test_a_case_merges_into_stored_results(run, tmp_path, monkeypatch, manual):
    x = torch.rand(200, 200).where(torch.rand(200, 200) < 0.05, 0)
    y = torch.arange(200) % 3
    data = Data(x, torch.randint(200, (2, 500)), y=y, train_mask=y > 0,
                val_mask=y < 2)
    monkeypatch.setattr('common.datasets.load', lambda *_: data)
    file = Path(shutil.copy(RELEASED, tmp_path))
    before = runs.read(file)
    others = [r for r in before['records'] if r['case'] != 'sparse_features']
    for _ in range(2):
        assert 'with `SparseFeatures`' in run(
            'speed', '--quick', '--threads', 1, '--case', 'sparse_features',
            '--json', file, '--merge')
        after = json.loads(file.read_bytes())
        new, after['records'] = after['records'][-3:], after['records'][:-3]
        assert after == {**before, 'records': others}
        assert {**after, **new[0]}['versions']['torch'] == torch.__version__

    run('speed', '--publish', file)
    page = manual()
    assert '| CiteSeer' in page
    assert '`speed.py --case sparse_features` ran on another: ' in page


def test_a_file_of_the_last_release_opens_whole(run, tmp_path, manual):
    run('speed', '--publish', RELEASED)
    assert re.search(r'`SparseFeatures` +\| Cora +\| GCNConv +\| 49.5 +\| 20 ',
                     manual())
    shown = re.findall(r'(?<=\| )[\d.]+(?= )',
                       (tmp_path / TIMES).read_text('utf-8'))
    for record in json.loads(RELEASED.read_bytes())['records']:
        for times in record['times'].values():
            for unit in times.keys() & {'ms', 'peak_mb'}:
                assert pytest.approx(times[unit], rel=0.005) in map(float,
                                                                    shown)


@pytest.mark.parametrize('text', ['', '[]', '{"records": [{}]}',
                                  '{"format": 3, "records": []}'])
def test_a_bad_file_is_one_line(run, tmp_path, text):
    (tmp_path / 'a.json').write_text(text)
    with pytest.raises(SystemExit, match='cannot read'):
        run('speed', '--publish', tmp_path / 'a.json')


@pytest.mark.parametrize('folder', ['speed/results', 'results'])
def test_publishing_our_results_changes_no_table(run, folder, tmp_path,
                                                 manual):
    assert 'were not run now' in run(
        'speed', '--publish', cli.REPOSITORY / 'benchmark' / folder /
        'speed.json')
    run('speed', '--publish',
        cli.REPOSITORY / 'benchmark' / 'speed' / 'results' / 'speed_gpu.json')
    for file in ('docs/performance.md', TIMES, 'benchmark/speed/README.md',
                 'benchmark/speed/results/speed_gpu_times.md'):
        assert (tmp_path / file).read_text('utf-8') == (
            cli.REPOSITORY / file).read_text('utf-8')
    for name in ('speed.png', 'headline.png'):
        assert (tmp_path / 'docs' / 'figures' / name).exists()


def test_the_layer_is_held_against_the_best_peer_of_each_cell():
    def cell(width, **ms):
        return {'case': 'layer', 'graph': 'Cora', 'threads': 2, 'width': width,
                'passes': 'both',
                'times': {name: {'ms': value} for name, value in ms.items()}}

    tables = report.tables({'hardware': '', 'versions': {}, 'records': [
        cell(16, plain=2, fast=1, DGL=1, CSR=3),
        cell(32, plain=1, fast=2, DGL=9, CSR=8)]})
    rows = {name: re.sub(' +', ' ', table) for name, table in tables.items()}
    assert '| Cora | 0.50 / 1.00 | 8.0 / 4.0 |' in rows['training']
    assert '| plain | 2.00 | 0.50 (Cora, 16) | DGL 1, CSR 1 |' in rows['layer']
    assert '| fast | 2.00 | 1.00 (Cora, 16) |' in rows['layer']


@pytest.mark.parametrize('key', ['output', 'input', 'weight'])
def test_contenders_must_agree(tmp_path, key):
    bench = Bench(tmp_path, 'cpu', quick=True)
    ours = Contender.of(torch.nn.Linear(2, 2), *bench.signals(5, 2))

    def step():
        results = ours.step()
        return {**results, key: results[key] * 1.01}

    with pytest.raises(cli.UsageError, match=f'different results .*{key}'):
        bench.race(ours, {'other': Contender(step, step)})


@pytest.mark.parametrize('has_fused', [False, True])
def test_ours_takes_turns_with_and_without_fused_kernels(tmp_path, monkeypatch,
                                                         has_fused):
    monkeypatch.setattr(backend, 'has_fused', lambda: has_fused)
    monkeypatch.setattr(backend, 'use_fused', 'as it was')

    def step():
        if backend.use_fused:
            time.sleep(0.004)
        return {}

    times = Bench(tmp_path, 'cpu', True).race(Contender(step, step), {})
    assert list(times) == ['plain', 'fast'][:1 + has_fused]
    for way, summary in times.items():
        assert (summary['ms'] > 3) == (way == 'fast')
    assert backend.use_fused == 'as it was'


def test_every_call_on_a_new_graph_has_edges_of_its_own(tmp_path, monkeypatch):
    seen = []

    def pair(x, build=layers._pair):
        modules = build(x)
        modules[0].register_forward_pre_hook(
            lambda _, inputs: seen.append(inputs[1].numpy().tobytes()))
        return modules

    monkeypatch.setattr(layers, '_pair', pair)
    list(layers.new_graph(Bench(tmp_path, 'cpu', True, ['generated'])))
    assert len(set(seen)) == len(seen) > 3
