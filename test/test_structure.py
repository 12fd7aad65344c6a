"""Holds the package to the shape that the page on architecture describes."""
import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import torch_geometric_tgcn

PACKAGE = Path(torch_geometric_tgcn.__file__).parent
LEVELS = ['compat', 'threads', 'backend', 'draws', 'files', 'signals',
          'series', 'backends', 'graph', 'matrices', 'features', 'powers',
          'transforms', 'nn', 'spectral', 'train', 'sources', 'predict',
          'graphgym']


def module_name(file):
    parts = file.relative_to(PACKAGE).with_suffix('').parts
    return '.'.join(['root', *parts]).removesuffix('.__init__')


FILES = {module_name(file): file for file in PACKAGE.rglob('*.py')}


def imports(file):
    package = module_name(file.with_name('__init__.py'))
    tree = ast.parse(file.read_bytes())
    tree.body = [node for node in tree.body
                 if not ast.unparse(node).startswith('if TYPE_CHECKING')]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level > 0:
            base = importlib.util.resolve_name(
                '.' * node.level + (node.module or ''), package)
            for alias in node.names:
                inner = f'{base}.{alias.name}'
                yield inner if inner in FILES else base


def test_imports_point_one_way():
    graph = {name: set(imports(file)) for name, file in FILES.items()}
    graphlib.TopologicalSorter(graph).prepare()  # Raises on a circle.
    del graph['root']
    for name, others in graph.items():
        own, *used = (LEVELS.index(module.split('.')[1])
                      for module in (name, *others))
        assert max(used, default=0) <= own, name


def test_private_names_of_torch_stand_in_compat():
    for name, file in FILES.items():
        if name != 'root.compat':
            code = file.read_text(encoding='utf-8')
            assert not re.findall(r'\btorch[\w.]*\._[A-Za-z]\w*', code), name


def test_importing_changes_nothing_in_pyg_and_loads_only_what_is_used():
    subprocess.run([sys.executable, '-c', """if True:
        import sys
        from torch_geometric.data import Data, HeteroData
        from torch_geometric.nn import GCNConv, MessagePassing

        def members():
            return [dict(vars(kind)) for kind in (
                Data, HeteroData, MessagePassing, GCNConv)]

        before = members()
        import torch_geometric_tgcn as tgcn
        late = [f'{tgcn.__name__}.{part}' for part in ('predict', 'spectral')]
        assert not sys.modules.keys() & late
        assert set(tgcn.__all__) <= set(dir(tgcn)) and not hasattr(tgcn, 'no')
        from torch_geometric_tgcn import *
        assert [predict, spectral] == [sys.modules[name] for name in late]
        assert NodeClassifier is predict.NodeClassifier
        assert members() == before
        """], check=True)
