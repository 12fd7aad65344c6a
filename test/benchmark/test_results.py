"""The committed results still open, and the manual shows them."""
import pytest
from paper import EXPERIMENTS

from harness import pages
from reproduction.study import Study


@pytest.mark.parametrize('name', ['table3', 'table4', 'table6', 'table7',
                                  'shift'])
def test_the_manual_shows_the_stored_results(name, monkeypatch, tmp_path):
    monkeypatch.setattr('harness.training.prepare', None)
    experiment, datasets = EXPERIMENTS[name]
    page = (pages.DOCS / 'reproduction.md').read_text(encoding='utf-8')
    study = Study(tmp_path, pages.RESULTS / 'paper', 10)
    for table in experiment(study, datasets).values():
        assert table in page
