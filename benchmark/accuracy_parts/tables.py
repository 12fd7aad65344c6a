"""The tables of the manual's page on accuracy."""
from collections.abc import Sequence
from dataclasses import replace

from harness import datasets, tuned
from harness.intervals import difference, spread
from harness.models import settings_for
from harness.pages import markdown

from .runs import Runner

RUNS = 10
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
    scores = runner.scores({
        (*task, model): runner.repeat(settings_for(task[0], model, task[1]),
                                      RUNS)
        for task in tasks for model in models}, 'test')

    rows = []
    for task in tasks:
        *baselines, ours = (scores[(*task, model)] for model in models)
        rows.append([*task, *map(spread, [*baselines, ours]),
                     difference(ours, max(baselines, key=sum))])
    return markdown(['Graph', 'Split', *BASELINES.values(), 'TaylorNet',
                     'Over the better one (95% interval)'], rows)


def untuned_times(runner: Runner, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        ours = settings_for(name, 'taylornet', 'random')
        times = runner.epoch_times([
            settings_for(name, 'mlp', 'random'),
            settings_for(name, 'gcn_sparse', 'random'),
            settings_for(name, 'appnp', 'random', hidden=ours.hidden,
                         options={'K': ours.K}), ours])
        rows.append([name, *map(_milliseconds, times),
                     f'{times[-1] / times[-2]:.2f}'])
    return markdown(['Graph', *BASELINES.values(), 'APPNP', 'TaylorNet',
                     'TaylorNet / APPNP'], rows)


def _best(runner: Runner, names: Sequence[str]) -> dict[tuple, list]:
    return {task: [tuned.best_settings(*task, model, runner.folder.parent)
                   for model in TUNED]
            for task in tuned.TASKS if task[0] in names}


def tuned_accuracy(runner: Runner, names: Sequence[str]) -> str:
    best = _best(runner, names)
    scores = runner.scores({
        (*task, settings.model): runner.repeat(settings, RUNS)
        for task, plan in best.items() for settings in plan}, 'test')

    rows = []
    for task in best:
        cells = [scores[(*task, model)] for model in TUNED]
        highest = max(cell.mean() for cell in cells)
        counts = {len(tuned.trials(runner.folder.parent, *task, model))
                  for model in TUNED}
        rows.append([*task, ' to '.join(
            map(str, sorted({min(counts), max(counts)}))), *(
                f'**{spread(cell)}**' if cell.mean() == highest else
                spread(cell) for cell in cells)])
    return markdown(['Graph', 'Split', 'Trials', *TUNED.values()], rows)


def tuned_times(runner: Runner, names: Sequence[str]) -> str:
    rows = []
    for task, plan in _best(runner, names).items():
        plan = [replace(settings, model='gcn_sparse')
                if settings.model == 'gcn' else settings for settings in plan]
        rows.append([*task, *map(_milliseconds, runner.epoch_times(plan))])
    return markdown(['Graph', 'Split', *TUNED.values()], rows)


def ablation(runner: Runner, names: Sequence[str]) -> str:
    tasks = [task for task in ABLATED if task[0] in names]
    scores = runner.scores({
        (label, name): runner.repeat(
            settings_for(name, 'taylornet', split, **changes), count,
            for_choice=True, edit=edit)
        for label, (changes, edit) in ABLATIONS.items()
        for name, split, count in tasks
        if name in DIRECTED or not changes.get('directed')}, 'val')

    def cell(label: str, name: str) -> str:
        if (label, name) not in scores:
            return ''
        own, base = scores[label, name], scores['TaylorNet', name]
        if label == 'TaylorNet':
            return f'{own.mean():.1f}'
        return f'{round((own - base).mean(), 1) + 0.0:+.1f}'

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
}
