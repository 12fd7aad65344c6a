"""Trains and compares node classifiers, on the same seeds and splits.

It takes your own graph as FILE.npz, and your own model as FILE.py:NAME. With
no arguments, it runs GCN and Types 1 to 4 on scikit-learn's digits, which
needs no network. Defaults are the paper's, but for --shift_scale.
The models taylornet, deep, gcnii and resgcn have their own size and dropout,
and auto is the one-call predictor.
"""
import argparse

from accuracy import citation
from accuracy.plan import plan
from common import cli, datasets, user_model
from common.cli import number, one_of
from common.models import MODELS
from common.settings import Settings
from common.store import OURS
from common.tasks import METRICS
from torch_geometric_tgcn.transforms import MATRIX_NAMES

DEFAULT_MODELS = ['gcn', 'type1', 'type2', 'type3', 'type4']
CORA_COMMAND = ('python benchmark/citation.py --dataset Cora --split public '
                f"--runs 10 --model {' '.join(DEFAULT_MODELS)}")
SETTINGS = {
    'matrix': (one_of(MATRIX_NAMES),
               f"the Taylor layers' P: {', '.join(MATRIX_NAMES)} (default: "
               "gcn; neighbor for taylornet, random_walk for deep)"),
    'layers': (number(int, 1), 'layers (default: 2; 1 for Types 3 and 4)'),
    'K': (number(int, 0), 'the order of Types 3 and 4, cheb and taylornet '
          '(default: 2; 16 for taylornet)'),
    'shift_scale': (number(float, 0, above=True),
                    "the size of the shift's steps; the paper has 1"),
    'hidden': (number(int, 1), 'hidden units'),
    'dropout': (number(float, 0, 1), 'dropout; on the input too, but for '
                'taylornet, deep and resgcn'),
    'lr': (number(float, 0, above=True), "Adam's learning rate"),
    'weight_decay': (number(float, 0), "Adam's weight decay"),
    'epochs': (number(int, 1), 'epochs; the best on validation is kept'),
    'patience': (number(int, 1), 'stop this many epochs after the best one '
                 '(default: never early)'),
}


def parse_arguments() -> argparse.Namespace:
    parser = cli.Parser(__doc__)
    parser.add_names('--dataset', datasets.NAMES, 'Digits',
                     own=('FILE.npz', datasets.is_file))
    parser.add_names('--model', (*MODELS, 'auto'), ' '.join(DEFAULT_MODELS),
                     own=('FILE.py:NAME', user_model.is_named_by))
    parser.add_argument(
        '--split', type=one_of(datasets.SPLITS),
        help='random (10/30/60), 60/20/20, or per-class (20 training nodes of '
        "each class), all drawn anew in each run; or a set's fixed ones: "
        "public, geom-gcn or own (default: a file's own, or else random)")
    parser.add_argument(
        '--metric', type=one_of(METRICS),
        help=f"{', '.join(METRICS)}; it also says what the labels are, as r2 "
        f"does for whole numbers to regress (default: by the labels)")
    parser.add_argument(
        '--directed', action=argparse.BooleanOptionalAction,
        help='whether the direction of edges counts (default: no; for auto, '
        'as validation decides)')
    parser.add_argument(
        '--prepare_features', action='store_true', default=None,
        help="give every model auto's features: in one unit, with gaps "
        "filled, and with columns for the degrees")
    for name, (kind, text) in SETTINGS.items():
        default = getattr(Settings, name)
        parser.add_argument(
            f'--{name}', type=kind,
            help=text if default is None or '(default' in text else
            f'{text} (default: {default})')
    parser.add_argument('--budget', type=number(float, 0, above=True),
                        help="scales auto's work (default: 1)")
    parser.add_argument(
        '--tuned', nargs='?', const=OURS, type=cli.path,
        metavar='FOLDER', help="start from the best settings of tune.py: the "
        "committed ones, or those in its --out FOLDER")
    parser.add_count('--runs', 'runs of each model', 3)
    parser.add_argument('--seed', type=number(int, 0, 2**32), default=0,
                        help='run i has the seed SEED + i (default: 0)')
    parser.add_count('--threads', "CPU threads (default: 1 on a small graph, "
                     "or else torch's)")
    parser.add_device()
    parser.add_root()
    parser.add_argument('--json', type=cli.output_file, metavar='FILE',
                        help='also write the results to this file')
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    results = citation.compare(plan(args.dataset or ['Digits'],
                                    args.model or DEFAULT_MODELS, args), args)
    if not args.dataset:
        print(f'For Cora, which PyG downloads:\n  {CORA_COMMAND}\n')
    print(citation.table(results))


if __name__ == '__main__':
    cli.run(main)
