"""Whether the predictor's own numbers are true, and what a budget buys."""
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from common import predictor
from common.runner import Job, Runner
from common.store import Record
from common.tables import markdown, signed
from common.training import percent
from torch_geometric_tgcn import NodeClassifier, NodeRegressor

from .predictor_table import LARGE, QUICK_BUDGET, ROWS, Row, fits
from .runs import among, scores_of

FEW_LABELS = 300
TOO_SMALL = ('Texas', 'Wisconsin')  # For that many labels.
LOW_BUDGET, HIGH_BUDGET = 0.2, 10
# The default misses their published scores.
HIGH_BUDGET_ROWS = (Row('CiteSeer', 'public'), Row('Texas', 'geom-gcn'),
                    Row('Wisconsin', 'geom-gcn'))
# The classes' shares, the metric, and the score of chance.
NOISE = {'two classes, 5% positive': ([0.95, 0.05], 'roc_auc', 50),
         'three classes': ([1, 1, 1], 'accuracy', 100 / 3),
         'numbers': (None, 'r2', 0)}


def _runs(row: Row) -> int:
    return 1 if row.dataset in LARGE else 2


def reported(runner: Runner, names: Sequence[str]) -> str:
    """The reported score less the true one, and how often intervals hold."""
    rows = [row for row in among(ROWS, names) if row.split != '20-labels']
    graphs = {row.dataset: row for row in rows if row.dataset not in TOO_SMALL}
    cells = {
        'all': {row: fits(runner, row) for row in rows},
        FEW_LABELS: {row: fits(runner, row, _runs(row), labels=FEW_LABELS)
                     for row in graphs.values()}}
    lines = []
    for labels, jobs in cells.items():
        val, test = (scores_of(runner, jobs, name) for name in ('val', 'test'))
        gaps = [np.mean(val[row] - test[row]) for row in jobs]
        results = runner.results([job for row in jobs for job in jobs[row]])
        covered = [np.mean(cell) for cell in scores_of(runner, {
            row: cell for row, cell in jobs.items() if row.metric == 'R²'},
            'covered').values()]
        lines.append([
            labels, len(results), signed(np.mean(gaps), 1),
            f'{np.mean(np.abs(gaps)):.1f}',
            # A small test set would miss the interval by its own noise.
            '' if labels == 'all' else '{:.0%}'.format(np.mean([
                one['val_interval'][0] <= one['test'] <= one['val_interval'][1]
                for one in results])),
            f'{min(covered):.1f} to {max(covered):.1f}%' if covered else ''])
    return markdown(['Labels', 'Fits', 'Reported less test score',
                     'Its mean size', 'Test score within `val_interval_`',
                     'Numbers within `predict_interval`'], lines)


def noise(runner: Runner, names: Sequence[str]) -> str:
    """The reported score, on generated graphs whose labels are random."""
    budget = QUICK_BUDGET if runner.epochs else LOW_BUDGET
    keys = {kind: [{'kind': kind, 'budget': budget, 'run': run}
                   for run in range(2 * runner.runs)] for kind in NOISE}
    scores = scores_of(runner, {
        kind: [Job('accuracy/auto_noise', key, partial(_fit_noise, **key))
               for key in cell] for kind, cell in keys.items()}, 'val')
    return markdown(['Random labels', 'Score', 'Reported', 'Chance'], (
        [kind, metric, f'{scores[kind].mean():.1f}', f'{chance:.1f}']
        for kind, (_, metric, chance) in NOISE.items()))


def _fit_noise(kind: str, budget: float, run: int, size: int = 600) -> Record:
    shares, metric, _ = NOISE[kind]
    torch.manual_seed(run)
    y = (torch.randn(size) if shares is None else
         torch.multinomial(torch.tensor(shares).float(), size, True))
    data = Data(torch.randn(size, 10),
                to_undirected(torch.randint(size, (2, 3 * size))), y=y)
    model = (NodeRegressor if shares is None else NodeClassifier)(
        seed=run, budget=budget, metric=metric, progress_bar=False)
    return {'val': percent(predictor.finished(model.fit(data)).val_score_)}


def budgets(runner: Runner, names: Sequence[str]) -> str:
    """Each budget's test score, less the default's on the same splits."""
    rows = among(ROWS, names)
    plan = {(row, budget): count for row in rows for budget, count in (
        (LOW_BUDGET, _runs(row)), (HIGH_BUDGET, 3 * (row in HIGH_BUDGET_ROWS)))
        if count}
    cells = {(row, budget, one): fits(runner, row, count, budget=one)
             for (row, budget), count in plan.items() for one in (budget, 1)}
    scores, times = (scores_of(runner, cells, name)
                     for name in ('test', 'cpu_seconds'))

    def columns(row: Row, budget: float) -> list[str]:
        if (row, budget) not in plan:
            return ['', '']
        own, usual = (row, budget, budget), (row, budget, 1)
        return [signed(np.mean(scores[own] - scores[usual]), 1),
                f'{times[own].sum() / times[usual].sum():.2f}']

    return markdown(
        ['Graph', 'Split', f'Score at {LOW_BUDGET}', f'Time at {LOW_BUDGET}',
         f'Score at {HIGH_BUDGET}', f'Time at {HIGH_BUDGET}'],
        ([*row[:2], *columns(row, LOW_BUDGET), *columns(row, HIGH_BUDGET)]
         for row in rows))
