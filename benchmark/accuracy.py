"""Compares TaylorNet with its peers, untuned and tuned, and ablates it.

Each result is stored as it comes, so a stopped command resumes. The tuned
tables need the trials of tune.py in the same --out folder. Keep the machine
idle for the tables of times.
"""
from accuracy.tables import TABLES
from common import cli, datasets, outputs
from common.runner import Runner

QUICK_TABLES = ('untuned', 'ablation', 'untuned_times')


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_names('table', TABLES)
    parser.add_names('--dataset', datasets.DATASETS, "all of each table's")
    parser.add_device('for training; times are on the CPU')
    parser.add_jobs()
    parser.add_root()
    args = outputs.parse(parser)

    runner = Runner.of('accuracy', args, runs=2 if args.quick else 10)
    names = list(dict.fromkeys(
        args.dataset or (['Texas'] if args.quick else datasets.DATASETS)))
    for table in args.table or (QUICK_TABLES if args.quick else TABLES):
        outputs.show({table: TABLES[table](runner, names)}, args.publish,
                     'accuracy.md')
    runner.report()


if __name__ == '__main__':
    cli.run(main)
