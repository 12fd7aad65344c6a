"""The training runs of the tables."""
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from common import tasks, training
from common.cli import UsageError
from common.runner import Job, Runner
from common.settings import Settings
from common.store import Record

from . import boosting, propagation
from .variants import EDITS

WITHOUT_NETWORK = {'lightgbm': boosting.predict,
                   'propagation': propagation.predict}


def among(cells: Sequence[tuple], names: Sequence[str]) -> list[tuple]:
    found = [cell for cell in cells if cell[0] in names]
    if not found:
        known = dict.fromkeys(cell[0] for cell in cells)
        raise UsageError(f"this table has only {', '.join(known)}")
    return found


def repeat(runner: Runner, settings: Settings, count: int,
           for_choice: bool = False, edit: str | None = None) -> list[Job]:
    settings = runner.shortened(settings)
    keys = [{'run': run, 'for_choice': for_choice, 'edit': edit}
            for run in range(min(count, runner.runs))]
    return [Job(f'accuracy/{settings.dataset}', {**asdict(settings), **key},
                partial(train, settings, runner.root, runner.device, **key))
            for key in keys]


def scores_of(runner: Runner, cells: dict[tuple, list[Job]],
              name: str) -> dict[tuple, np.ndarray]:
    # Run 0 of all cells comes first, so that an error shows early.
    runner.results(sorted((job for cell in cells.values() for job in cell),
                          key=lambda job: job.settings['run']))
    return {label: np.array([runner.result(job)[name] for job in cell])
            for label, cell in cells.items()}


def train(settings: Settings, root: Path, device: str, run: int,
          for_choice: bool, edit: str | None = None) -> Record:
    """With ``for_choice``, it has a search's seeds and no test score."""
    seed = training.CHOICE_SEED if for_choice else 0
    if settings.model in WITHOUT_NETWORK:
        data = training.split_graph(settings, root, seed, run)
        out = WITHOUT_NETWORK[settings.model](settings, root, data, run)
        return {part: training.percent(tasks.score(data, out,
                                                   data[f'{part}_mask']))
                for part in (['val'] if for_choice else ['val', 'test'])}
    _, history = training.train_once(
        settings, root, seed, run, device, fast_peers=True,
        scores_test=not for_choice, edit=EDITS.get(edit))
    result = {'val': training.percent(training.steady_val_score(history)),
              'best_epoch': history.best_epoch, 'device': device}
    if not for_choice:
        result['test'] = training.percent(history.test_score)
    return result
