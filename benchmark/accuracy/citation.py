"""The scores and times of ``citation.py``."""
import statistics
from argparse import Namespace
from dataclasses import asdict

from tqdm import tqdm

from common import datasets, files, training
from common.settings import Settings
from common.store import Record
from common.tables import markdown


def measure(settings: Settings, args: Namespace, progress: tqdm) -> Record:
    progress.set_description(f'{settings.dataset} {settings.model}')
    histories = []
    for run in range(args.runs):
        _, history = training.train_once(settings, args.root, args.seed, run,
                                         args.device,
                                         lambda _: progress.update())
        progress.update(settings.epochs - len(history.loss))
        histories.append(history)

    scores = [100 * history.test_score for history in histories]
    return {
        'dataset': settings.dataset,
        'model': settings.model,
        'metric': ('ROC AUC' if settings.dataset in datasets.SCORED_BY_AUC else
                   'accuracy'),
        'accuracy_mean': statistics.fmean(scores),
        'accuracy_std': statistics.pstdev(scores),
        'accuracies': scores,
        'val_accuracies': [100 * h.best_val_score for h in histories],
        'epoch_ms': 1000 * statistics.median(
            seconds for h in histories for seconds in h.step_seconds),
        'settings': {**asdict(settings), 'seed': args.seed},
        'versions': files.versions(),
    }


def table(results: list[Record]) -> str:
    return markdown(['dataset', 'model', 'metric', 'test (%)', 'epoch (ms)'], (
        [r['dataset'], r['model'], r['metric'],
         f"{r['accuracy_mean']:.1f} +/- {r['accuracy_std']:.1f}",
         f"{r['epoch_ms']:.2f}"] for r in results))
