"""The best settings that a search has stored."""
import shlex
from pathlib import Path

from . import datasets, pages
from .cli import UsageError
from .settings import Settings
from .store import Record, Store

MODELS = ('mlp', 'gcn', 'gat', 'appnp', 'gcnii', 'cheb', 'taylornet')
# The data sets and splits that have committed settings.
TASKS = (
    *((name, 'public') for name in ('Cora', 'CiteSeer', 'PubMed')),
    *((name, 'geom-gcn') for name in ('Cora', 'CiteSeer', 'PubMed', 'Texas',
                                      'Wisconsin', 'Actor')),
)


def trial_store(folder: Path, dataset: str, split: str, model: str) -> Store:
    return Store(folder / 'tuning' / f'{dataset}-{split}-{model}.jsonl')


def trials(folder: Path, dataset: str, split: str, model: str,
           stage: str = 'trial') -> list[Record]:
    """The stage 'finalist' has the best trials, scored on more runs."""
    store = trial_store(folder, dataset, split, model)
    return [result for key, result in store.items() if stage in key]


def best_trial(folder: Path, dataset: str, split: str, model: str) -> Record:
    datasets.check_split(dataset, split)
    found = trials(folder, dataset, split, model, 'finalist')
    if not found:
        advice = f"only {', '.join(MODELS)} have a search"
        if model in MODELS:
            advice = 'search with: ' + shlex.join([
                'python', 'benchmark/tune.py', '--dataset', dataset, '--split',
                split, '--model', model, '--out', str(folder)])
        raise UsageError(
            f"there are no tuned settings for {model} on {dataset} with the "
            f"'{split}' split in {folder}; {advice}")
    return max(found, key=lambda trial: trial['val'])


def best_settings(dataset: str, split: str, model: str,
                  folder: Path = pages.RESULTS) -> Settings:
    return Settings(**best_trial(folder, dataset, split, model)['settings'])
