"""The one-call predictor against searched baselines and published scores."""
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from common import predictor
from common.runner import Job, Runner
from common.settings import Settings
from common.tables import markdown, spread

from . import baselines
from .runs import among, repeat, scores_of

RUNS, LARGE_GRAPH_RUNS = 10, 3
QUICK_BUDGET = 0.02
PARTS = ('baselines', 'auto')


class Row(NamedTuple):
    dataset: str
    split: str
    metric: str = 'accuracy'


ROWS = (
    *(Row(name, 'public') for name in ('Cora', 'CiteSeer', 'PubMed')),
    *(Row(name, 'geom-gcn') for name in ('Cora', 'CiteSeer', 'PubMed', 'Texas',
                                         'Wisconsin', 'Actor')),
    Row('Minesweeper', 'own', 'ROC AUC'),
    Row('Tolokers', 'own', 'ROC AUC'),
    Row('squirrel_filtered', 'own'),
    Row('pcg', 'own', 'ROC AUC'),
    *(Row(name, '60/20/20') for name in ('Computers', 'USA', 'Amherst41')),
    Row('us_county', '60/20/20', 'R²'),
    *(Row(name, '60/20/20', 'R²')
      for name in ('houses', 'chicago_roads', 'london_income')),
    *(Row(name, '60/20/20', 'ROC AUC')
      for name in ('german_credit', 'books_outliers')),
    *(Row(name, '60/20/20')
      for name in ('johns_hopkins', 'facebook_pages', 'lastfm')),
    *(Row(name, '20-labels') for name in ('Cora_ML', 'USA', 'lastfm')),
)
LARGE = ('PubMed', 'Minesweeper', 'Tolokers', 'Computers', 'houses',
         'johns_hopkins', 'facebook_pages', 'lastfm')
# The predictor first ran on these once its design was fixed.
HELD_OUT = ('london_income', 'books_outliers', 'facebook_pages')
PUBLISHED = {
    'public': {'Cora': 85.5, 'CiteSeer': 75.4, 'PubMed': 82.7},
    'geom-gcn': {'Cora': 88.5, 'CiteSeer': 78.3, 'PubMed': 90.3, 'Texas': 88.4,
                 'Wisconsin': 89.4, 'Actor': 37.9},
    'own': {'Minesweeper': 97.9, 'Tolokers': 85.9, 'squirrel_filtered': 45.0},
    '60/20/20': {'Computers': 94.1},
    '20-labels': {},
}
Columns = dict[str, list[Any]]


def table(runner: Runner, names: Sequence[str],
          parts: Sequence[str] = PARTS) -> str:
    rows = among(ROWS, names)
    scores, rest = {}, {}
    if 'auto' in parts:
        scores, rest = _ours(runner, rows)
    if 'baselines' in parts:
        scores |= _baselines(runner, rows)
    highest = np.max([[round(np.mean(cell), 1) for cell in column]
                      for column in scores.values()], axis=0)
    columns = {
        'Graph': list(map(_name, rows)),
        'Split': [row.split for row in rows],
        'Score': [row.metric for row in rows],
        **{label: list(map(_cell, column, highest))
           for label, column in scores.items()},
        'Published best': [PUBLISHED[row.split].get(row.dataset, '')
                           for row in rows],
        **rest,
    }
    return markdown(list(columns), zip(*columns.values(), strict=True))


def summary(runner: Runner, names: Sequence[str]) -> str:
    """The means of :func:`table`, with only the best of the baselines."""
    rows = among(ROWS, names)
    ours, peers = ({label: [np.mean(cell) for cell in column]
                    for label, column in columns.items()} for columns in
                   (_ours(runner, rows)[0], _baselines(runner, rows)))
    ours['TaylorNet'] = peers.pop('TaylorNet')
    lines = []
    for i, row in enumerate(rows):
        score, best = max((means[i], label) for label, means in peers.items())
        lines.append([
            _name(row), row.split, *(f'{one[i]:.1f}' for one in ours.values()),
            f'{score:.1f}, {best}', PUBLISHED[row.split].get(row.dataset, '')])
    return markdown(['Graph', 'Split', *ours, 'Best baseline',
                     'Published best'], lines)


def _name(row: Row) -> str:
    return row.dataset + ' †' * (row.dataset in HELD_OUT)


def _cell(scores: np.ndarray, highest: float) -> str:
    is_best = round(np.mean(scores), 1) == highest
    return f'**{spread(scores)}**' if is_best else spread(scores)


def _runs(row: Row) -> int:
    return LARGE_GRAPH_RUNS if row.dataset in LARGE else RUNS


def _baselines(runner: Runner, rows: Sequence[Row]) -> Columns:
    chosen = baselines.choose(runner, [row[:2] for row in rows])
    scores = scores_of(runner, {
        (row, model): repeat(runner, chosen[(*row[:2], model)], _runs(row))
        for row in rows for model in baselines.LABELS}, 'test')
    return {label: [scores[row, model] for row in rows]
            for model, label in baselines.LABELS.items()}


def fits(runner: Runner, row: Row, count: int | None = None, budget: float = 1,
         **labels: int) -> list[Job]:
    """``labels`` may name how many to draw, in place of the row's split."""
    budget *= QUICK_BUDGET if runner.epochs else 1
    options = {} if budget == 1 else {'budget': budget}
    settings = Settings(row.dataset, 'auto', row.split, options=options)
    return [Job('accuracy/auto', {'dataset': row.dataset, 'split': row.split,
                                  'options': options, 'run': run, **labels},
                partial(predictor.fit, settings, runner.root, 0, run,
                        runner.device, **labels))
            for run in range(min(count or _runs(row), runner.runs))]


def _ours(runner: Runner, rows: Sequence[Row]) -> tuple[Columns, Columns]:
    """The scores, and the times."""
    cells = {row: fits(runner, row) for row in rows}

    def column(name: str) -> list[np.ndarray]:
        return list(scores_of(runner, cells, name).values())

    times = [f'{np.median(seconds):.0f}' +
             (f' on {threads.max()} threads' if threads.max() > 1 else '')
             for seconds, threads in zip(column('cpu_seconds'),
                                         column('threads'), strict=True)]
    return ({'Ours': column('test'),
             'Ours, no labels read': column('test_without_labels')},
            {'Our fit (CPU s)': times})
