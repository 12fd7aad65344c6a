"""Runs what is not stored yet, for every study."""
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import timing, training, workers
from .settings import Settings
from .store import Record, Store, locate


class Job(NamedTuple):
    """``store`` names a file of the --out folder, without its suffix."""
    store: str
    settings: Record
    compute: Callable[[], Record]


@dataclass
class Runner:
    """A cell has ``runs`` runs. ``epochs`` shortens each of them."""
    study: str
    out: Path
    root: Path | None = None
    device: str = 'cpu'
    jobs: int = 1
    runs: int = 10
    epochs: int | None = None
    _stores: dict[str, Store] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, study: str, args: Namespace, **limits: int) -> 'Runner':
        return cls(study, args.out, args.root, args.device, args.jobs,
                   **{'epochs': 2 if args.quick else None, **limits})

    def shortened(self, settings: Settings) -> Settings:
        return replace(settings, epochs=self.epochs or settings.epochs)

    def store(self, name: str, older: dict | None = None) -> Store:
        if name not in self._stores:
            # Release 0.1.0 added a user's runs to the default folder itself.
            self._stores[name] = Store(
                locate(self.out, self.study, f'{name}.jsonl'),
                {**(older or {}), self.out / f'{name}.jsonl': {}})
        return self._stores[name]

    def result(self, job: Job) -> Record:
        return self.store(job.store).get(job.settings, job.compute)

    def results(self, jobs: Sequence[Job], label: str = '') -> list[Record]:
        self.share(Runner.result, [
            job for job in jobs if job.settings not in self.store(job.store)
        ], label)
        return list(map(self.result, jobs))

    def share(self, work: Callable[['Runner', Any], object],
              items: Sequence[Any], label: str) -> None:
        """Spreads the items over the processes, which store their results."""
        runner = self if self.jobs == 1 else replace(self)
        workers.run_all(partial(work, runner), items, self.jobs, label)

    def epoch_times(self, plan: list[Settings], seconds: float,
                    **key: str) -> list[float]:
        """The milliseconds of a training step on a CPU, measured in turns."""
        def measure() -> Record:
            steps = {str(i): training.training_step(settings, self.root)
                     for i, settings in enumerate(plan)}
            times = timing.take_turns(steps, turns, seconds)
            return {'ms': [summary['ms'] for summary in times.values()],
                    'hardware': timing.hardware()}

        turns = 1 if self.epochs else 11
        return self.store(f'{self.study}/times').get({
            'plan': list(map(asdict, plan)), 'turns': turns,
            'threads': torch.get_num_threads(), **key}, measure)['ms']

    def report(self) -> None:
        """Says how many of the results are stored ones."""
        served = [old for store in self._stores.values()
                  for old in store.served.values()]
        if any(served):
            print(f'\n{sum(served)} of {len(served)} results were stored in '
                  f"{locate(self.out, self.study, '')}, and were not run now. "
                  f'Name a new --out folder to run them.', file=sys.stderr)
