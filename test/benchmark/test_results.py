"""The committed results still open, and the manual shows them."""
import re
import runpy

import pytest

from common import pages
from common.store import OURS, Store
from paper.study import Study


@pytest.mark.parametrize('name', ['table3', 'table4', 'table6', 'table7',
                                  'shift'])
def test_the_manual_shows_the_stored_results(name, monkeypatch, tmp_path):
    monkeypatch.setattr('common.training.prepare', None)
    experiment, datasets = runpy.run_path(
        str(OURS.parent / 'paper.py'))['EXPERIMENTS'][name]
    page = (pages.DOCS / 'reproduction.md').read_text(encoding='utf-8')
    study = Study(tmp_path, OURS, 10)
    for table in experiment(study, datasets).values():
        assert table in page


@pytest.mark.parametrize('script, page, tables', [
    ('accuracy', 'accuracy.md', 5), ('sampling', 'scaling.md', 1),
    ('scale', 'scaling.md', 1)])
def test_a_script_prints_the_manuals_tables(run, script, page, tables,
                                            monkeypatch):
    def stored(store, settings, compute, get=Store.get):
        return get(store, settings, lambda: pytest.fail(f'{settings} is new'))

    if script == 'scale':
        pytest.importorskip('resource')
        monkeypatch.setattr('sys.platform', 'linux')
    monkeypatch.setattr(Store, 'get', stored)
    monkeypatch.setattr('torch.get_num_threads', lambda: 2)
    found = re.findall(r'(?:^\|.*\n)+', run(script), flags=re.MULTILINE)
    text = (pages.DOCS / page).read_text(encoding='utf-8')
    assert len(found) == tables
    for table in found:
        assert table in text
