"""Runs on the citation graphs, shared between the tables and figures."""
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from common import timing, training
from common.runner import Job, Runner
from common.settings import Settings
from common.store import Record
from common.training import percent
from torch_geometric_tgcn.nn import TaylorLayer


def values(runner: Runner, settings: Settings, name: str = 'test',
           runs: int | None = None) -> np.ndarray:
    """One field of the result, for each run."""
    settings, curves = runner.shortened(settings), name.endswith('_curve')
    return np.array([result[name] for result in runner.results([
        Job(f'paper/{settings.dataset}',
            {**asdict(settings), 'run': run, 'curves': curves},
            partial(_train, settings, runner.root, run, curves))
        for run in range(runs or runner.runs)
    ], f'{settings.dataset} {settings.model}')])


def epoch_times(runner: Runner, plan: list[Settings]) -> list[float]:
    return runner.epoch_times(plan, seconds=1.5, hardware=timing.hardware())


def _train(settings: Settings, root: Path, run: int, curves: bool) -> Record:
    model, history = training.train_once(settings, root, 0, run)
    shifts = [layer.beta if hasattr(layer, 'beta') else layer.alpha
              for layer in model.modules() if isinstance(layer, TaylorLayer)]
    result = {
        'test': percent(history.test_score),
        'val': percent(history.best_val_score),
        'train': percent(history.train_score[history.best_epoch]),
        'best_epoch': history.best_epoch,
        'mean_shift': [round(shift.mean().item(), 3) for shift in shifts],
    }
    if curves:
        result['train_curve'] = list(map(percent, history.train_score))
        result['val_curve'] = list(map(percent, history.val_score))
    return result
