"""Compares TaylorNet with its peers, untuned and tuned, and ablates it.

Each result is stored as it comes, so a stopped command resumes. The tuned
tables need the trials of tune.py in the same --out folder. Keep the machine
idle for the tables of times.
"""
import argparse

from accuracy.runs import Runner
from accuracy.tables import TABLES
from common import cli, datasets, outputs, pages, workers
from common.cli import one_of

QUICK_TABLES = ('untuned', 'ablation', 'untuned_times')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('table', nargs='*', type=one_of(TABLES),
                        help=f"any of {', '.join(TABLES)} (default: all)")
    parser.add_argument('--dataset', nargs='+', action='extend',
                        type=one_of(datasets.DATASETS),
                        help="default: all of each table's")
    parser.add_argument('--device', type=cli.device, default='cpu',
                        help='for training; times are on the CPU')
    workers.add_jobs(parser)
    cli.add_root(parser)
    args = outputs.parse(parser)

    limits = {'epochs': 2, 'max_runs': 2} if args.quick else {}
    runner = Runner(args.root, args.out, args.device, args.jobs,
                    **limits)
    names = list(dict.fromkeys(
        args.dataset or (['Texas'] if args.quick else datasets.DATASETS)))
    for table in args.table or (QUICK_TABLES if args.quick else TABLES):
        outputs.show({table: TABLES[table](runner, names)}, args.publish,
                     pages.DOCS / 'accuracy.md')


if __name__ == '__main__':
    cli.run(main)
