"""Runs the manual's snippets and the examples."""
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r'^```python\n(.*?)^```', re.DOTALL | re.MULTILINE)
PAGES = [page for pattern in ('README.md', 'docs/*.md', 'torch*/*/README.md')
         for page in sorted(ROOT.glob(pattern))
         if SNIPPET.search(page.read_text(encoding='utf-8'))]


@pytest.mark.parametrize('page', PAGES,
                         ids=lambda page: f'{page.parent.name}-{page.name}')
def test_snippets_run(page, tmp_path, monkeypatch):
    code = '\n'.join(SNIPPET.findall(page.read_text(encoding='utf-8')))
    for word, extra in [('graphgym', 'yacs'), ('plot_', 'matplotlib'),
                        ('networkx', 'networkx')]:
        if word in code:
            pytest.importorskip(extra)
    script = tmp_path / f'{page.stem}.py'
    script.write_text(code, encoding='utf-8')
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name='__main__')


@pytest.mark.parametrize('name, output', [
    ('karate_club', r'accuracy (0\.[6-9]|1)'),
    ('explain', r'node 16: \[\['),
    ('signed_filter', r'alpha -'),
    ('graph_classification', r'accuracy (0\.9|1)'),
    ('link_prediction', r'AUC 0\.[89]'),
    ('recommender', r'at 20 (0\.[89]|1)'),
    ('neighbor_sampling', r'accuracy (0\.9|1)'),
])
def test_examples(name, output, capsys, request):
    if name == 'neighbor_sampling':
        request.getfixturevalue('torch_sparse')
    runpy.run_path(str(ROOT / 'examples' / f'{name}.py'), run_name='__main__')
    assert re.search(output, capsys.readouterr().out)
