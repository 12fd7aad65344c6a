"""Tables III to VII, and the choice of the default ``shift_scale``."""
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from common.runner import Runner
from common.settings import Settings
from common.tables import difference, markdown, spread

from . import published
from .runs import epoch_times, values

Tables = dict[str, str]
GCN = 'gcn_sparse'
SHIFTS = {f'`shift_scale={scale:g}`': scale
          for scale in (1.0, Settings.shift_scale)}
ALPHAS = (-0.2, 0.0, 0.1, 0.2, 0.3, 0.4, 0.6, 1.0)
NAMES = {GCN: 'GCN', 'gcn': 'GCN', 'gat': 'GAT', 'gin': 'GIN',
         'appnp': 'APPNP', **{f'type{i}': f'Type-{i}' for i in range(1, 5)}}


class Row(NamedTuple):
    """``scores`` has each data set's runs, or none if the row is quoted."""
    label: str
    scores: dict[str, np.ndarray]
    paper: tuple[float, ...] | None


def fixed_alpha(dataset: str, alpha: float) -> Settings:
    return Settings(dataset, 'type1',
                    options={'alpha': alpha, 'train_alpha': False})


def stack(dataset: str, layers: int, order: int, model: str) -> Settings:
    K = order if model in ('type3', 'type4') else Settings.K
    return Settings(dataset, model, layers=layers, K=K)


def _rows(runner: Runner, datasets: Sequence[str],
          entries: list[tuple[str, Settings, Any]]) -> list[Row]:
    """Runs each entry's settings on every data set."""
    return [Row(label, {name: values(runner, replace(settings, dataset=name))
                        for name in datasets}, paper)
            for label, settings, paper in entries]


def _against_gcn(rows: list[Row], datasets: Sequence[str]) -> str:
    """The first row is GCN."""
    header, table = ['Model'], [[row.label] for row in rows]
    for name in datasets:
        header += [name, 'Minus GCN', 'Paper']
        for row, cells in zip(rows, table, strict=True):
            own, gcn = row.scores.get(name), rows[0].scores[name]
            cells += ['' if own is None else spread(own),
                      '' if own is None or own is gcn else
                      difference(own, gcn), published.quote(row.paper, name)]
    return markdown(header, table)


def _gaps(pairs: list[tuple[Row, Row]], datasets: Sequence[str]) -> str:
    return markdown(['Model', 'Minus', *datasets], ([
        first.label, second.label,
        *(difference(first.scores[name], second.scores[name])
          for name in datasets)] for first, second in pairs))


def choose(runner: Runner,
           choices: Sequence[Settings]) -> tuple[np.ndarray, np.ndarray]:
    """Each run's best choice on its validation nodes, and its test score."""
    val, test = (np.array([values(runner, one, name) for one in choices])
                 for name in ('val', 'test'))
    best = val.argmax(axis=0)
    return best, test[best, np.arange(len(best))]


def _alpha_choice(runner: Runner, dataset: str) -> tuple[np.ndarray, ...]:
    best, scores = choose(runner, [fixed_alpha(dataset, alpha)
                                   for alpha in ALPHAS])
    return np.array(ALPHAS)[best], scores


def table3(runner: Runner, datasets: Sequence[str]) -> Tables:
    gcn, *learned = _rows(runner, datasets, [
        ('GCN', Settings('', GCN), published.TABLE3['GCN']),
        *((f'{NAMES[model]}, {shift}',
           Settings('', model, shift_scale=scale), published.TABLE3[model])
          for model in ('type1', 'type2') for shift, scale in SHIFTS.items())])
    picked, scores = {}, {}
    for name in datasets:
        picked[name], scores[name] = _alpha_choice(runner, name)
    chosen = Row('Type-1, chosen α', scores, published.TABLE3['chosen'])

    def learned_alpha(name: str, scale: float) -> str:
        shifts = values(runner, Settings(name, 'type1', shift_scale=scale),
                        'mean_shift')
        return ', '.join(f'{value:.2f}' for value in shifts.mean(axis=0))

    alphas = markdown(['α', *datasets], [
        ['chosen in each run', *(' '.join(f'{a:g}' for a in sorted(alphas))
                                 for alphas in picked.values())],
        *([f'learned in layers 1 and 2, {shift}',
           *(learned_alpha(name, scale) for name in datasets)]
          for shift, scale in SHIFTS.items())])
    return {'table3': _against_gcn([gcn, chosen, *learned], datasets),
            'table3 summary': _gaps([(row, gcn) for row in (chosen, *learned)],
                                    datasets),
            'table3 alphas': alphas,
            'table3 gaps': _gaps([(chosen, row) for row in learned[:2]],
                                 datasets)}


def stack_label(layers: int, order: int, model: str) -> str:
    depth = '1 layer' if layers == 1 else f'{layers} layers'
    return f'{NAMES[model]}, {depth}' + (f', K = {order}' if order > 1 else '')


def table4(runner: Runner, datasets: Sequence[str]) -> Tables:
    rows = _rows(runner, datasets, [
        ('GCN', Settings('', GCN), None),
        *((stack_label(*shape), stack('', *shape), paper)
          for shape, paper in published.TABLE4.items())])
    pairs = [(rows[1], row) for row in rows if 'K =' in row.label]
    return {'table4': _against_gcn(rows, datasets),
            'table4 gaps': _gaps(pairs, datasets)}


def table5(runner: Runner, datasets: Sequence[str]) -> Tables:
    header, columns = ['Model'], []
    shapes = [*published.TABLE5, (2, 1, GCN)]
    for name in datasets:
        header += [f'{name} (ms)', 'Over Type-1', 'Paper (ms)']
        times = epoch_times(runner, [stack(name, *shape) for shape in shapes])
        columns += [[f'{ms:.1f}' for ms in times],
                    [f'{ms / times[1]:.2f}' for ms in times],
                    [published.quote(published.TABLE5.get(shape), name)
                     for shape in shapes]]
    labels = [stack_label(*shape) for shape in shapes]
    labels[0] += ', dense features'
    return {'table5': markdown(header, zip(labels, *columns, strict=True))}


def table6(runner: Runner, datasets: Sequence[str]) -> Tables:
    rows = _rows(runner, datasets, [
        ('GCN', Settings('', GCN), None),
        *((f'{NAMES[model]}, `{matrix}`', Settings('', model, matrix=matrix),
           paper) for (model, matrix), paper in published.TABLE6.items())])
    # Each type has four rows, and the first is on the adjacency matrix.
    pairs = [(row, rows[first]) for first in range(1, len(rows), 4)
             for row in rows[first + 1:first + 4]]
    return {'table6': _against_gcn(rows, datasets),
            'table6 gaps': _gaps(pairs, datasets)}


def table7(runner: Runner, datasets: Sequence[str]) -> Tables:
    entries = []
    for model, paper in published.TABLE7.items():
        settings = Settings('', model, 'geom-gcn')
        if model.startswith('type'):
            entries += [(f'{NAMES[model]}, {shift}', replace(
                settings, matrix='random_walk', shift_scale=scale), paper)
                for shift, scale in SHIFTS.items()]
        else:
            entries.append((NAMES[model], settings, paper))
    quoted = [Row(f'{label} (quoted)', {}, paper)
              for label, paper in published.GEOM_GCN.items()]
    rows = _rows(runner, datasets, entries) + quoted
    return {'table7': _against_gcn(rows, datasets)}


def shift(runner: Runner, datasets: Sequence[str]) -> Tables:
    """Whether a learned shift does harm, on twice the usual runs."""
    runs, table = 2 * runner.runs, []
    variants = [(model, scale) for scale in (Settings.shift_scale, 0.03)
                for model in ('type1', 'type2')]
    for name in datasets:
        for split in ('random', 'public'):
            gcn = Settings(name, GCN, split)
            plan = [replace(gcn, model=model, shift_scale=scale)
                    for model, scale in variants]
            for part in ('val', 'test'):
                baseline = values(runner, gcn, part, runs)
                table.append([name, split, part, spread(baseline), *(
                    difference(values(runner, settings, part, runs), baseline)
                    for settings in plan)])
    return {'shift': markdown(
        ['Graph', 'Split', 'Nodes', 'GCN',
         *(f'{NAMES[model]}, {scale}' for model, scale in variants)], table)}
