"""Stored results open, the manual shows them, and the code gives them."""
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from common import outputs, timing
from common.runner import Runner
from common.settings import Settings
from common.store import OURS, Store
from paper.runs import values

RELEASED = Path(__file__).parent / 'out_0.1.0'


@pytest.fixture
def nothing_runs(monkeypatch):
    def stored(store, settings, compute, get=Store.get):
        return get(store, settings, lambda: pytest.fail(f'{settings} is new'))

    monkeypatch.setattr(Store, 'get', stored)


@pytest.mark.parametrize('command, page, tables', [
    ('accuracy', 'accuracy.md', 13),
    ('sampling', 'scaling.md', 1),
    ('scale', 'scaling.md', 2), ('sbm --doubled', 'reproduction.md', 2),
    ('paper table3 table4 table5 table6 table7 causes shift one_layer '
     'protocols best_chance', 'reproduction.md', 16)])
def test_a_script_prints_the_manuals_tables(run, command, page, tables,
                                            nothing_runs, monkeypatch, capsys):
    if command == 'scale':
        pytest.importorskip('resource')
        monkeypatch.setattr('sys.platform', 'linux')
    timed, _ = Runner('paper', OURS).store('paper/times').items()[0]
    monkeypatch.setattr(timing, 'hardware', lambda: timed['hardware'])
    monkeypatch.setattr('torch.get_num_threads', lambda: timed['threads'])
    found = re.findall(r'(?m)(?:^\|.*\n)+', run(*command.split()))
    text = ''.join(file.read_text('utf-8') for file in outputs.documents(page))
    assert len(found) == tables
    for table in found:
        assert table in text
    assert re.search(r'\b(\d+) of \1 results were stored in .* not run now',
                     capsys.readouterr().err)


def test_a_stored_run_trains_to_its_score(real_data, tmp_path):
    root = real_data('Planetoid', 'Cora').parent
    settings = Settings('Cora', 'type1')
    for name in ('test', 'val', 'mean_shift'):
        stored, trained = (
            values(Runner('paper', out, root), settings, name, runs=1)
            for out in (OURS, tmp_path))
        # Other processors round otherwise, which may turn a few nodes.
        assert trained == pytest.approx(
            stored, abs=0.005 if name == 'mean_shift' else 0.25)


def test_a_script_counts_the_results_that_it_did_not_run(run, tmp_path,
                                                         capsys):
    options = ('tune', '--quick', '--model', 'mlp', '--out', tmp_path)
    run(*options, '--trials', 1)
    assert 'stored' not in capsys.readouterr().err
    run(*options, '--trials', 2)
    assert '2 of 4 results were stored' in capsys.readouterr().err


def cells(text):
    """The printed cells, with today's names for the last release's rows."""
    for old, new in [('plain shift', '`shift_scale=1`'),
                     ('default shift', '`shift_scale=0.1`'),
                     ('Edge columns', 'Edges, both directions')]:
        text = text.replace(old, new)
    return [cell.strip() for cell in re.sub('--+', '', text).split('|')]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes()
            for file in folder.rglob('*.jsonl')}


def test_a_folder_of_the_last_release_opens_whole(run, tmp_path, nothing_runs,
                                                  capsys):
    """``printed.json`` has the commands that wrote it, and their output."""
    out = shutil.copytree(RELEASED, tmp_path / 'out')
    printed = json.loads((out / 'printed.json').read_text(encoding='utf-8'))
    served = 0
    for command, text in printed.items():
        if command.startswith('scale') and sys.platform != 'linux':
            served += len((out / 'scale.jsonl').read_bytes().splitlines())
            continue
        assert cells(run(*command.split(), '--out', out)) == cells(text)
        served += int(re.search(r'(\d+) of \1 ', capsys.readouterr().err)[1])
    assert contents(out) == contents(RELEASED)
    assert served == sum(text.count(b'\n') for text in contents(out).values())


def test_a_search_of_the_last_release_resumes(run, tmp_path, capsys):
    out = shutil.copytree(RELEASED, tmp_path / 'out')
    printed = run('tune', '--quick', '--model', 'mlp', 'gcn', '--trials', 3,
                  '--jobs', 2, '--out', out)
    assert re.findall(r'(mlp|gcn) +\| 3 ', printed) == ['mlp', 'gcn']
    assert '8 of 12 results were stored' in capsys.readouterr().err
    found = contents(out)
    assert found.pop(Path('tuning/Digits.jsonl')).count(b'\n') == 4
    assert found == contents(RELEASED)


def test_runs_that_were_added_to_the_default_folder_open(run, tmp_path,
                                                         nothing_runs,
                                                         monkeypatch):
    out = shutil.copytree(RELEASED, tmp_path.resolve() / 'results')
    monkeypatch.setattr('common.store.OURS', out)
    assert cells(run('sbm', '--quick', '--out', out)) == cells(json.loads(
        (out / 'printed.json').read_text(encoding='utf-8'))['sbm --quick'])
