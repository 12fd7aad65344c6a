"""One model's search on one data set."""
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import optuna

from common import datasets, training
from common.cli import UsageError
from common.settings import Settings
from common.store import Record

from . import spaces, tuned

RANDOM_TRIALS, FINALISTS = 5, 3
SMALL_GRAPH = 1000
# The runs that score a trial, and those that score a finalist.
RUNS, SMALL_GRAPH_RUNS = (1, 5), (4, 10)


@dataclass(frozen=True)
class Search:
    dataset: str
    split: str
    model: str
    trials: int
    root: Path
    folder: Path
    device: str = 'cpu'
    epochs: int | None = None

    def run(self) -> None:
        """Adds trials until there are enough, and repeats the best ones.

        A trial depends on its number and on the stored ones alone, so a search
        that was killed ends as an unbroken one does.
        """
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        store = tuned.trial_store(self.folder, self.dataset)
        names = {'split': self.split, 'model': self.model}
        key = {**names, 'epochs': self.epochs,
               'space': spaces.digest(self.model)}
        if any(key.items() - stored.items() for stored, _ in store.items()
               if names.items() <= stored.items()):
            raise UsageError(
                f'{self.folder} has a search for {self.model} on '
                f'{self.dataset} with other ranges or another --quick; name '
                f'another --out folder')
        earlier: list[Record] = []
        for number in range(self.trials):
            earlier.append(store.get({'trial': number, **key},
                                     lambda: self._trial(earlier)))
        # The best of many noisy scores is often just the luckiest.
        ranked = sorted(range(self.trials), key=lambda i: -earlier[i]['val'])
        for number in ranked[:FINALISTS]:
            store.get({'finalist': number, **key},
                      partial(self._finalist, earlier[number]))

    def _trial(self, earlier: list[Record]) -> Record:
        values = self._suggest(earlier)
        settings = spaces.to_settings(self.dataset, self.split, self.model,
                                      values)
        settings = replace(settings, epochs=self.epochs or settings.epochs)
        start = time.perf_counter()
        score = np.mean([self._score(settings, run)
                         for run in range(self._runs()[0])])
        return {'val': round(float(score), 3), 'values': values,
                'settings': asdict(settings), 'device': self.device,
                'seconds': round(time.perf_counter() - start, 1)}

    def _finalist(self, trial: Record) -> Record:
        done, runs = self._runs()
        start = time.perf_counter()
        total = done * trial['val'] + sum(
            self._score(Settings(**trial['settings']), run)
            for run in range(done, runs))
        return {**trial, 'val': round(total / runs, 3), 'device': self.device,
                'seconds': round(time.perf_counter() - start, 1)}

    def _runs(self) -> tuple[int, int]:
        graph = datasets.load(self.dataset, self.root, self.split)
        return SMALL_GRAPH_RUNS if graph.num_nodes < SMALL_GRAPH else RUNS

    def _suggest(self, earlier: list[Record]) -> Record:
        first = spaces.first_trials(self.model)
        if len(earlier) < len(first):
            return first[len(earlier)]
        ranges = {name: allowed
                  for name, (_, allowed) in spaces.space(self.model).items()}
        study = optuna.create_study(
            direction='maximize', sampler=optuna.samplers.TPESampler(
                seed=len(earlier), n_startup_trials=RANDOM_TRIALS))
        study.add_trials(
            optuna.trial.create_trial(params=trial['values'],
                                      distributions=ranges, value=trial['val'])
            for trial in earlier)
        return study.ask(ranges).params

    def _score(self, settings: Settings, run: int) -> float:
        _, history = training.train_once(settings, self.root,
                                         training.CHOICE_SEED, run,
                                         self.device, fast_peers=True,
                                         scores_test=False)
        return 100 * training.steady_val_score(history)
