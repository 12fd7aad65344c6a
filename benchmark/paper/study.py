"""Runs on the citation graphs, shared between the tables and figures."""
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from common import timing, training
from common.settings import Settings
from common.store import Record, open_store
from torch_geometric_tgcn.nn import TaylorLayer


class Study:
    """Trains what is not stored yet. ``epochs`` shortens every run."""
    def __init__(self, root: Path, out: Path, runs: int,
                 epochs: int | None = None) -> None:
        self.root = root
        self.runs, self.epochs = runs, epochs
        self.store = cache(lambda name: open_store(out, 'paper',
                                                   f'paper/{name}.jsonl'))

    def complete(self, plan: Iterable[Settings], label: str,
                 runs: int | None = None, curves: bool = False) -> None:
        missing = [(settings, run) for settings in plan
                   for run in range(runs or self.runs)
                   if self._key(settings, run, curves)
                   not in self.store(settings.dataset)]
        for settings, run in tqdm(missing, label, unit='run', leave=False,
                                  disable=not missing):
            self._result(settings, run, curves)

    def values(self, settings: Settings, name: str = 'test',
               runs: int | None = None) -> np.ndarray:
        """One field of the result, for each run."""
        return np.array([
            self._result(settings, run, name.endswith('_curve'))[name]
            for run in range(runs or self.runs)
        ])

    def epoch_times(self, plan: list[Settings]) -> list[float]:
        """The milliseconds of a training step, measured in turns."""
        def measure() -> Record:
            steps = {str(i): training.training_step(settings, self.root)
                     for i, settings in enumerate(plan)}
            times = timing.take_turns(steps, turns, seconds=1.5)
            return {'ms': [summary['ms'] for summary in times.values()]}

        turns = 1 if self.epochs else 11
        key = {'plan': list(map(asdict, plan)), 'turns': turns,
               'threads': torch.get_num_threads(),
               'hardware': timing.hardware()}
        return self.store('times').get(key, measure)['ms']

    def _shortened(self, settings: Settings) -> Settings:
        return replace(settings, epochs=self.epochs or settings.epochs)

    def _key(self, settings: Settings, run: int, curves: bool) -> Record:
        return {**asdict(self._shortened(settings)), 'run': run,
                'curves': curves}

    def _result(self, settings: Settings, run: int, curves: bool) -> Record:
        return self.store(settings.dataset).get(
            self._key(settings, run, curves),
            lambda: self._train(self._shortened(settings), run, curves))

    def _train(self, settings: Settings, run: int, curves: bool) -> Record:
        model, history = training.train_once(settings, self.root, 0, run)
        shifts = [layer.beta if hasattr(layer, 'beta') else layer.alpha
                  for layer in model.modules()
                  if isinstance(layer, TaylorLayer)]
        result = {
            'test': _percent(history.test_score),
            'val': _percent(history.best_val_score),
            'train': _percent(history.train_score[history.best_epoch]),
            'best_epoch': history.best_epoch,
            'mean_shift': [round(shift.mean().item(), 3) for shift in shifts],
        }
        if curves:
            result['train_curve'] = list(map(_percent, history.train_score))
            result['val_curve'] = list(map(_percent, history.val_score))
        return result


def _percent(score: float) -> float:
    return round(100 * score, 3)
