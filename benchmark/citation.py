"""Trains and compares node classifiers.

With no arguments, it runs GCN and Types 1 to 4 on scikit-learn's digits, which
needs no network. Defaults are the paper's, with this package's default shift.
The models taylornet and gcnii have their own width, depth, order and dropout.
"""
import argparse
import statistics
from dataclasses import asdict, replace
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from accuracy import tuned
from common import cli, datasets, files, training
from common.cli import number, one_of
from common.models import MODELS, settings_for
from common.settings import Settings
from common.store import OURS
from torch_geometric_tgcn.transforms import MATRIX_NAMES

DEFAULT_MODELS = ['gcn', 'type1', 'type2', 'type3', 'type4']
CORA_COMMAND = ('python benchmark/citation.py --dataset Cora --split public '
                f"--runs 10 --model {' '.join(DEFAULT_MODELS)}")
SETTINGS = {
    'matrix': (one_of(MATRIX_NAMES),
               f"the Taylor layers' P: {', '.join(MATRIX_NAMES)}"),
    'layers': (number(int, 1), 'layers (default: 2; 1 for Types 3 and 4)'),
    'K': (number(int, 0), 'the order of Types 3 and 4, cheb and taylornet'),
    'shift_scale': (number(float, 0, above=True),
                    "the size of the shift's steps; the paper has 1"),
    'hidden': (number(int, 1), 'hidden units'),
    'dropout': (number(float, 0, 1),
                "dropout; on the input too, but for taylornet"),
    'lr': (number(float, 0, above=True), "Adam's learning rate"),
    'weight_decay': (number(float, 0), "Adam's weight decay"),
    'epochs': (number(int, 1), 'epochs; the best on validation is kept'),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        '--dataset', nargs='+', action='extend',
        type=one_of(datasets.DATASETS),
        help=f"any of {', '.join(datasets.DATASETS)} (default: Digits)")
    parser.add_argument(
        '--model', nargs='+', action='extend', type=one_of(MODELS),
        help=f"any of {', '.join(MODELS)} (default: "
        f"{' '.join(DEFAULT_MODELS)})")
    parser.add_argument(
        '--split', type=one_of(datasets.SPLITS), default='random',
        help="random (10/30/60, the default), public, or geom-gcn for a "
        "set's ten fixed splits")
    parser.add_argument('--directed', action='store_true',
                        help='keep the direction of edges')
    for name, (kind, text) in SETTINGS.items():
        default = getattr(Settings, name)
        parser.add_argument(
            f'--{name}', type=kind,
            help=text if default is None else f'{text} (default: {default})')
    parser.add_argument(
        '--tuned', nargs='?', const=OURS, type=cli.path,
        metavar='FOLDER', help="start from the best settings of tune.py: the "
        "committed ones, or those in its --out FOLDER")
    parser.add_argument('--runs', type=number(int, 1), default=3,
                        help='runs of each model (default: 3)')
    parser.add_argument('--seed', type=number(int, 0, 2**32), default=0,
                        help='run i has the seed SEED + i (default: 0)')
    parser.add_argument('--device', type=cli.device, default='cpu',
                        help='a torch device (default: cpu)')
    cli.add_root(parser)
    parser.add_argument('--json', type=cli.output_file, metavar='FILE',
                        help='also write the results to this file')
    return parser.parse_args()


def plan(args: argparse.Namespace) -> list[Settings]:
    given = {name: getattr(args, name) for name in SETTINGS
             if getattr(args, name) is not None}
    if args.tuned and args.directed:
        raise cli.UsageError('there are no tuned settings for directed '
                             'graphs; drop --tuned or --directed')
    return [
        replace(tuned.best_settings(dataset, args.split, model, args.tuned),
                **given) if args.tuned else
        settings_for(dataset, model, args.split, directed=args.directed,
                     **given)
        for dataset in dict.fromkeys(args.dataset or ['Digits'])
        for model in dict.fromkeys(args.model or DEFAULT_MODELS)
    ]


def measure(settings: Settings, args: argparse.Namespace,
            progress: tqdm) -> dict[str, Any]:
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
        'metric': training.metric_name(settings.dataset),
        'accuracy_mean': statistics.fmean(scores),
        'accuracy_std': statistics.pstdev(scores),
        'accuracies': scores,
        'val_accuracies': [100 * h.best_val_score for h in histories],
        'epoch_ms': 1000 * statistics.median(
            seconds for h in histories for seconds in h.step_seconds),
        'settings': {**asdict(settings), 'seed': args.seed},
        'versions': files.versions(),
    }


def table(results: list[dict[str, Any]]) -> str:
    rows = [(r['dataset'], r['model'], r['metric'],
             f"{r['accuracy_mean']:.1f} +/- {r['accuracy_std']:.1f}",
             r['epoch_ms']) for r in results]
    return tabulate(rows, ['dataset', 'model', 'metric', 'test (%)',
                           'epoch (ms)'], tablefmt='github', floatfmt='.2f')


def main() -> None:
    args = parse_arguments()
    jobs = plan(args)
    for settings in jobs:  # Whatever will fail does so before any training.
        datasets.check_split(settings.dataset, settings.split)
    for settings in jobs:
        training.prepare(settings, args.root, args.seed, 0)

    results = []
    total = args.runs * sum(settings.epochs for settings in jobs)
    with tqdm(total=total, unit='epoch', leave=False,
              mininterval=0.5) as progress:
        for settings in jobs:
            results.append(measure(settings, args, progress))
            if args.json:
                files.write_json(args.json, results)

    if not args.dataset:
        print(f'For Cora, which PyG downloads:\n  {CORA_COMMAND}\n')
    print(table(results))


if __name__ == '__main__':
    cli.run(main)
