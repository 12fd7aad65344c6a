"""Training runs, stored as they end."""
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from common import timing, training, workers
from common.settings import Settings
from common.store import Record, Store, open_store

from .variants import EDITS


class Run(NamedTuple):
    """With ``for_choice``, it has a search's seeds and no test score."""
    settings: Settings
    number: int
    for_choice: bool = False
    edit: str | None = None


@dataclass(frozen=True)
class Runner:
    """``epochs`` and ``max_runs`` shorten the work."""
    root: Path
    out: Path
    device: str = 'cpu'
    jobs: int = 1
    epochs: int | None = None
    max_runs: int | None = None

    def repeat(self, settings: Settings, count: int,
               **options: object) -> list[Run]:
        settings = replace(settings, epochs=self.epochs or settings.epochs)
        return [Run(settings, number, **options)
                for number in range(min(count, self.max_runs or count))]

    def scores(self, cells: dict[tuple, list[Run]],
               name: str) -> dict[tuple, np.ndarray]:
        """Trains what is missing, and returns one score of each cell's runs.
        """
        runs = [run for cell in cells.values() for run in cell]
        stores = self._stores(runs)
        # Run 0 of all cells comes first, so that an error shows early.
        missing = sorted((run for run in runs
                          if _key(run) not in stores[run.settings.dataset]),
                         key=lambda run: run.number)
        workers.run_all(self._complete, missing, self.jobs, 'run')
        stores = self._stores(runs)
        return {
            label: np.array([
                stores[run.settings.dataset].get(
                    _key(run), partial(self._train, run))[name]
                for run in cell])
            for label, cell in cells.items()
        }

    def epoch_times(self, plan: list[Settings]) -> list[float]:
        """The milliseconds of a training step on a CPU, measured in turns."""
        def measure() -> Record:
            steps = {str(i): training.training_step(settings, self.root)
                     for i, settings in enumerate(plan)}
            times = timing.take_turns(steps, turns, seconds=0.5)
            return {'ms': [summary['ms'] for summary in times.values()],
                    'hardware': timing.hardware()}

        turns = 1 if self.epochs else 11
        key = {'plan': list(map(asdict, plan)), 'turns': turns,
               'threads': torch.get_num_threads()}
        return self._store('times').get(key, measure)['ms']

    def _store(self, name: str) -> Store:
        return open_store(self.out, 'accuracy', f'accuracy/{name}.jsonl')

    def _stores(self, runs: Iterable[Run]) -> dict[str, Store]:
        return {name: self._store(name)
                for name in {run.settings.dataset for run in runs}}

    def _complete(self, run: Run) -> None:
        self._store(run.settings.dataset).get(_key(run),
                                              partial(self._train, run))

    def _train(self, run: Run) -> Record:
        _, history = training.train_once(
            run.settings, self.root,
            training.CHOICE_SEED if run.for_choice else 0, run.number,
            self.device, fast_peers=True, scores_test=not run.for_choice,
            edit=EDITS.get(run.edit))
        result = {'val': round(100 * training.steady_val_score(history), 3),
                  'best_epoch': history.best_epoch, 'device': self.device}
        if not run.for_choice:
            result['test'] = round(100 * history.test_score, 3)
        return result


def _key(run: Run) -> Record:
    return {**asdict(run.settings), 'run': run.number,
            'for_choice': run.for_choice, 'edit': run.edit}
