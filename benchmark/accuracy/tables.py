"""The tables of the manual's page on accuracy."""
from collections.abc import Sequence
from dataclasses import replace

from common import datasets
from common.models import settings_for
from common.runner import Runner
from common.settings import Settings
from common.tables import difference, markdown, signed, spread

from . import (
    predictor_checks,
    predictor_table,
    predictor_tables,
    predictor_times,
    tuned,
)
from .runs import among, repeat, scores_of

RUNS, CHOICE_RUNS = 10, 2
WIDTH = 64
# The untuned tables take any data set, and have these by default.
UNTUNED_GRAPHS = tuple(name for name in datasets.DATASETS
                       if name not in ('USA', 'Amherst41'))
TIMED_SECONDS = 0.5
BASELINES = {'mlp': 'MLP', 'gcn': 'GCN'}
TUNED = {**BASELINES, 'gat': 'GAT', 'appnp': 'APPNP', 'gcnii': 'GCNII',
         'cheb': '`ChebConv`', 'taylornet': 'TaylorNet'}

# The data set, its split, and the number of runs.
ABLATED = (('Cora', 'public', 5), ('CiteSeer', 'public', 5),
           ('PubMed', 'geom-gcn', 1), ('Texas', 'geom-gcn', 10),
           ('Wisconsin', 'geom-gcn', 10), ('Minesweeper', 'geom-gcn', 1))
# Each row's changes to the settings, and its edit of the model.
ABLATIONS = {
    'TaylorNet': ({}, None),
    "start at `APPNP`'s filter": ({'options': {'teleport': 0.1}}, None),
    'a tenth of the step size': ({'options': {'theta_scale': 0.1}}, None),
    'the `"gcn"` matrix': ({'matrix': 'gcn'}, None),
    'K = 2': ({'K': 2}, None),
    'no hidden filter': ({}, 'no_hidden_filter'),
    'no feature scale': ({}, 'no_feature_scale'),
    'ReLU': ({}, 'relu'),
    'a filter for each class': ({}, 'filter_for_each_class'),
    'the Chebyshev basis': ({}, 'chebyshev_basis'),
    'dropout before the filter': ({}, 'dropout_before_filter'),
    'layer normalisation': ({}, 'layer_norm'),
    'a residual block': ({}, 'residual_block'),
    'an adaptive β': ({}, 'adaptive_beta'),
    'directed edges, as given': ({'directed': True}, None),
    'a term for each direction': ({'directed': True}, 'both_directions'),
}
DIRECTED = ('Texas', 'Wisconsin')


def untuned(runner: Runner, names: Sequence[str]) -> str:
    tasks = [(name, split) for split in ('public', 'geom-gcn', 'random')
             for name in names if split in datasets.splits_of(name)]
    models = (*BASELINES, 'taylornet')
    plan = {(name, split, model): settings_for(name, model, split,
                                               hidden=WIDTH)
            for name, split in tasks for model in models}
    plan |= _in_the_better_units(runner, {
        cell: settings for cell, settings in plan.items()
        if settings.model in BASELINES})
    scores = scores_of(runner, {cell: repeat(runner, settings, RUNS)
                                for cell, settings in plan.items()}, 'test')

    rows = []
    for task in tasks:
        *baselines, ours = (scores[(*task, model)] for model in models)
        rows.append([*task, *map(spread, [*baselines, ours]),
                     difference(ours, max(baselines, key=sum))])
    return markdown(['Graph', 'Split', *BASELINES.values(), 'TaylorNet',
                     'Over the better one (95% interval)'], rows)


def _in_the_better_units(
        runner: Runner, plan: dict[tuple, Settings]) -> dict[tuple, Settings]:
    """Rescales a baseline's features where validation nodes favour it."""
    choices = {(cell, rescale): replace(settings, options={'rescale': rescale})
               for cell, settings in plan.items() for rescale in (False, True)}
    scores = scores_of(runner, {
        choice: repeat(runner, settings, CHOICE_RUNS, for_choice=True)
        for choice, settings in choices.items()}, 'val')
    return {cell: choices[cell, bool(scores[cell, True].mean() >
                                     scores[cell, False].mean())]
            for cell in plan}


def untuned_times(runner: Runner, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        plan = [settings_for(name, model, 'random', hidden=WIDTH)
                for model in ('mlp', 'gcn_sparse', 'appnp', 'taylornet')]
        plan[2] = replace(plan[2], options={'K': plan[3].K})
        times = runner.epoch_times(plan, TIMED_SECONDS)
        rows.append([name, *map(_milliseconds, times),
                     f'{times[-1] / times[-2]:.2f}'])
    return markdown(['Graph', *BASELINES.values(), 'APPNP', 'TaylorNet',
                     'TaylorNet / APPNP'], rows)


def _best(runner: Runner, names: Sequence[str]) -> dict[tuple, list]:
    return {task: [tuned.best_settings(runner, *task, model)
                   for model in TUNED]
            for task in among(tuned.TASKS, names)}


def tuned_accuracy(runner: Runner, names: Sequence[str]) -> str:
    best = _best(runner, names)
    scores = scores_of(runner, {
        (*task, settings.model): repeat(runner, settings, RUNS)
        for task, plan in best.items() for settings in plan}, 'test')

    rows = []
    for task in best:
        cells = [scores[(*task, model)] for model in TUNED]
        highest = max(round(cell.mean(), 1) for cell in cells)
        counts = {len(tuned.trials(runner, *task, model))
                  for model in TUNED}
        trials = ' to '.join(map(str, sorted({min(counts), max(counts)})))
        rows.append([*task, trials, *(
            f'**{spread(cell)}**' if round(cell.mean(), 1) == highest else
            spread(cell) for cell in cells)])
    return markdown(['Graph', 'Split', 'Trials', *TUNED.values()], rows)


def tuned_times(runner: Runner, names: Sequence[str]) -> str:
    rows = []
    for task, plan in _best(runner, names).items():
        plan = [replace(settings, model='gcn_sparse')
                if settings.model == 'gcn' else settings for settings in plan]
        times = runner.epoch_times(plan, TIMED_SECONDS)
        rows.append([*task, *map(_milliseconds, times)])
    return markdown(['Graph', 'Split', *TUNED.values()], rows)


def ablation(runner: Runner, names: Sequence[str]) -> str:
    tasks = among(ABLATED, names)
    scores = scores_of(runner, {
        (label, name): repeat(
            runner, settings_for(name, 'taylornet', split, **changes), count,
            for_choice=True, edit=edit)
        for label, (changes, edit) in ABLATIONS.items()
        for name, split, count in tasks
        if name in DIRECTED or not changes.get('directed')}, 'val')

    def cell(label: str, name: str) -> str:
        if (label, name) not in scores:
            return ''
        own, base = scores[label, name], scores['TaylorNet', name]
        return (f'{own.mean():.1f}' if label == 'TaylorNet' else
                signed((own - base).mean(), 1))

    return markdown(
        ['Change', *(f'{name} ({count})' for name, _, count in tasks)],
        ([label, *(cell(label, name) for name, _, _ in tasks)]
         for label in ABLATIONS))


def _milliseconds(value: float) -> str:
    return f'{value:.1f}' if value < 100 else f'{value:.0f}'


TABLES = {
    'untuned': untuned,
    'tuned': tuned_accuracy,
    'ablation': ablation,
    'untuned_times': untuned_times,
    'tuned_times': tuned_times,
    'predictor': predictor_table.table,
    'predictor_summary': predictor_table.summary,
    'predictor_reported': predictor_checks.reported,
    'predictor_noise': predictor_checks.noise,
    'predictor_budgets': predictor_checks.budgets,
    'predictor_tables': predictor_tables.scores,
    'predictor_reading': predictor_tables.reading,
    'predictor_times': predictor_times.table,
}
