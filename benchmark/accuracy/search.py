"""One model's search on one data set."""
import time
from dataclasses import asdict, dataclass
from functools import partial

import optuna

from common import datasets
from common.cli import UsageError
from common.runner import Runner
from common.settings import Settings
from common.store import Record, Store

from . import runs, spaces, tuned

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

    def open(self, runner: Runner) -> tuple[Store, Record]:
        """The store, and the settings that all records of the search have."""
        store = tuned.trial_store(runner, self.dataset)
        names = {'split': self.split, 'model': self.model}
        key = {**names, 'epochs': runner.epochs,
               'space': spaces.digest(self.model)}
        if any(key.items() - stored.items() for stored, _ in store.items()
               if names.items() <= stored.items()):
            raise UsageError(
                f'{runner.out} has a search for {self.model} on {self.dataset}'
                f' with other ranges or another --quick; name another --out')
        return store, key

    def is_finished(self, runner: Runner) -> bool:
        store, key = self.open(runner)
        trials = [{'trial': number, **key} for number in range(self.trials)]
        return all(trial in store for trial in trials) and all(
            {'finalist': number, **key} in store for number in _finalists(
                [store.get(trial, dict) for trial in trials]))


def complete(runner: Runner, search: Search) -> None:
    """Adds trials until there are enough, and repeats the best ones.

    A trial depends on its number and on the stored ones alone, so a search
    that was killed ends as an unbroken one does.
    """
    def scored(trial: Record, is_finalist: bool) -> Record:
        graph = datasets.load(search.dataset, runner.root, search.split)
        counts = SMALL_GRAPH_RUNS if graph.num_nodes < SMALL_GRAPH else RUNS
        done, count = counts if is_finalist else (0, counts[0])
        settings, start = Settings(**trial['settings']), time.perf_counter()
        total = done * trial['val'] + sum(
            runs.train(settings, runner.root, runner.device, run,
                       for_choice=True)['val'] for run in range(done, count))
        return {**trial, 'val': round(total / count, 3),
                'device': runner.device,
                'seconds': round(time.perf_counter() - start, 1)}

    def new_trial() -> Record:
        values = _suggest(search.model, trials)
        settings = runner.shortened(spaces.to_settings(
            search.dataset, search.split, search.model, values))
        return scored({'val': 0, 'values': values,
                       'settings': asdict(settings)}, is_finalist=False)

    store, key = search.open(runner)
    trials: list[Record] = []
    for number in range(search.trials):
        trials.append(store.get({'trial': number, **key}, new_trial))
    for number in _finalists(trials):
        store.get({'finalist': number, **key},
                  partial(scored, trials[number], is_finalist=True))


def _finalists(trials: list[Record]) -> list[int]:
    """The best of many noisy scores is often just the luckiest."""
    ranked = sorted(range(len(trials)), key=lambda i: -trials[i]['val'])
    return ranked[:FINALISTS]


def _suggest(model: str, earlier: list[Record]) -> Record:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    ranges = {name: pair[1] for name, pair in spaces.space(model).items()}
    study = optuna.create_study(
        direction='maximize', sampler=optuna.samplers.TPESampler(
            seed=len(earlier), n_startup_trials=RANDOM_TRIALS))
    study.add_trials(
        optuna.trial.create_trial(params=trial['values'], distributions=ranges,
                                  value=trial['val']) for trial in earlier)
    for values in spaces.first_trials(model)[len(earlier):]:
        study.enqueue_trial(values)
    return study.ask(ranges).params
