"""Type-2 against GCN, when each has the same number of trials."""
import itertools
import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from common import training
from common.runner import Job, Runner
from common.settings import Settings
from common.store import Record
from common.tables import difference, markdown, spread

from .tables import GCN, Tables

CHOICE_RUNS = 2
# Both models first try these. GCN then goes on among all the training
# settings, while Type-2 keeps its best and tries shifts.
FIRST = {'lr': (0.01, 0.05), 'weight_decay': (5e-5, 5e-4),
         'dropout': (0.5, 0.8)}
TRAINING = {'lr': (0.005, 0.01, 0.02, 0.05),
            'weight_decay': (5e-6, 5e-5, 2e-4, 5e-4, 2e-3),
            'dropout': (0.2, 0.5, 0.65, 0.8)}
SHIFTS = {'matrix': ('gcn', 'random_walk'), 'beta': (0, 0.1, 0.3, 0.6, 1.0),
          'shift_scale': (0.01, 0.03, 0.1, 0.3, 1.0),
          'decay': (0, 5e-5, 5e-4, 5e-3)}
FURTHER_TRIALS = 24


class Trial(NamedTuple):
    """``decay`` draws the shift towards 0. With none, it has the weights'."""
    settings: Settings
    decay: float | None = None


def best_chance(runner: Runner, datasets: Sequence[str]) -> Tables:
    scores, choices = [], []
    for name in datasets:
        gcn, type2 = _best_gcn(runner, name), _best_type2(runner, name)
        frozen = Trial(replace(type2.settings, model='type1', options={
            'alpha': type2.settings.options.get('beta', 0),
            'train_alpha': False}))
        of_gcn, of_type2, of_frozen = _scores(runner, [gcn, type2, frozen],
                                              'test')
        scores.append([name, spread(of_gcn), spread(of_type2),
                       difference(of_type2, of_gcn),
                       difference(of_type2, of_frozen)])
        choices += [[name, label, f'{val.mean():.2f}', *_describe(trial)]
                    for label, trial, val in zip(
                        ('GCN', 'Type-2'), (gcn, type2),
                        _scores(runner, [gcn, type2], 'val'), strict=True)]
    return {
        'best chance': markdown(['Graph', 'GCN', 'Type-2', 'Minus GCN',
                                 'Minus a shift fixed at its start'], scores),
        'best chance settings': markdown(
            ['Graph', 'Model', 'Validation', 'Learning rate', 'Weight decay',
             'Dropout', 'Matrix', 'Initial shift', '`shift_scale`',
             "Shift's decay"], choices)}


def _best_gcn(runner: Runner, name: str) -> Trial:
    first = _grid(FIRST)
    others = _sample([one for one in _grid(TRAINING) if one not in first])
    return _best(runner, [Trial(Settings(name, GCN, **one))
                          for one in first + others])


def _best_type2(runner: Runner, name: str) -> Trial:
    start = _best(runner, [Trial(Settings(name, 'type2', **one))
                           for one in _grid(FIRST)])
    return _best(runner, [start, *(
        Trial(replace(start.settings, matrix=one['matrix'],
                      shift_scale=one['shift_scale'],
                      options={'beta': one['beta']}), one['decay'])
        for one in _sample(_grid(SHIFTS)))])


def _grid(space: dict[str, tuple]) -> list[dict]:
    return [dict(zip(space, values, strict=True))
            for values in itertools.product(*space.values())]


def _sample(points: list[dict]) -> list[dict]:
    return random.Random(0).sample(points, FURTHER_TRIALS)


def _best(runner: Runner, trials: list[Trial]) -> Trial:
    trials = trials[:2] if runner.epochs else trials
    return trials[_scores(runner, trials, 'val').mean(axis=1).argmax()]


def _scores(runner: Runner, trials: list[Trial], part: str) -> np.ndarray:
    """A row for each trial. Those for a choice have seeds of their own."""
    runs = runner.runs if part == 'test' else min(runner.runs, CHOICE_RUNS)
    jobs = [Job('paper/best_chance',
                {**asdict(settings), 'decay': decay, 'part': part, 'run': run},
                partial(_train, settings, decay, runner.root, part, run))
            for one, decay in trials for settings in [runner.shortened(one)]
            for run in range(runs)]
    results = runner.results(jobs, trials[0].settings.dataset)
    return np.array([one['score'] for one in results]).reshape(-1, runs)


def _train(settings: Settings, decay: float | None, root: Path, part: str,
           run: int) -> Record:
    def own_decay(model: torch.nn.Module, _: object) -> None:
        model.parameter_groups = lambda lr, weight_decay: [
            {'params': [value], 'weight_decay':
             decay if name.endswith('raw_beta') else weight_decay}
            for name, value in model.named_parameters()]

    _, history = training.train_once(
        settings, root, 0 if part == 'test' else training.CHOICE_SEED, run,
        fast_peers=True, scores_test=part == 'test',
        edit=None if decay is None else own_decay)
    return {'score': training.percent(
        history.test_score if part == 'test' else
        training.steady_val_score(history))}


def _describe(trial: Trial) -> list[str]:
    settings, decay = trial
    row = [f'{getattr(settings, name):g}' for name in TRAINING]
    if settings.model == GCN:
        return [*row, '', '', '', '']
    return [*row, f'`{settings.matrix}`',
            f"{settings.options.get('beta', 0):g}",
            f'{settings.shift_scale:g}',
            f'{settings.weight_decay if decay is None else decay:g}']
