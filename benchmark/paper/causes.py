"""Looks for the cause where we fall more than 1.5 points under the paper."""
from collections.abc import Sequence
from dataclasses import replace

from common.runner import Runner
from common.settings import Settings
from common.tables import markdown

from . import published
from .runs import values
from .tables import GCN, NAMES, Tables, stack, stack_label

MAX_RUNS = 3
LOOSER = {'lr': 0.05, 'weight_decay': 5e-6}
START = 0.3


def causes(runner: Runner, datasets: Sequence[str]) -> Tables:
    """Reruns those cells with one change, and shows the training score too."""
    cases = [('Cora', f'IV: {stack_label(*shape)}', stack('Cora', *shape),
              published.TABLE4[shape], LOOSER)
             for shape in [(1, 1, 'type1'), (1, 2, 'type3'), (1, 2, 'type4')]]
    for name, model, change in [
        ('PubMed', GCN, LOOSER), ('PubMed', 'type1', LOOSER),
        ('CiteSeer', 'type1', {'options': {'alpha': START}}),
        ('CiteSeer', 'type2', {'options': {'beta': START}}),
    ]:
        matrix = 'gcn' if model == GCN else 'random_walk'
        cases.append((name, f'VII: {NAMES[model]}',
                      Settings(name, model, 'geom-gcn', matrix=matrix),
                      published.TABLE7[model], change))

    runs, rows = min(runner.runs, MAX_RUNS), []
    for name, label, settings, paper, change in cases:
        if name not in datasets:
            continue
        pair = [settings, replace(settings, **change)]
        rows.append([
            label, name,
            'looser' if change is LOOSER else f'shift starts at {START}',
            *(' → '.join(f'{values(runner, s, part, runs).mean():.1f}'
                         for s in pair) for part in ('train', 'val', 'test')),
            published.quote(paper, name)])
    return {'causes': markdown(['Cell', 'Graph', 'Change', 'Training',
                                'Validation', 'Test', 'Paper'], rows)}
