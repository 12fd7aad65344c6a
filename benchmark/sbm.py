"""Reproduces Table IX: node classification on generated graphs.

Each result is stored as it comes, so a stopped command resumes.
"""
import warnings

from common import cli, outputs
from common.runner import Runner
from paper.sbm import table


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_count('--graphs', 'graphs for each task', 1000, low=10)
    parser.add_count('--epochs', 'epochs of a run', 5)
    parser.add_count('--runs', 'runs of each model', 3)
    args = outputs.parse(parser)
    if args.quick:
        args.graphs, args.epochs, args.runs = 10, 1, 1

    warnings.filterwarnings('ignore', message='Sparse (CSR|invariant)')
    runner = Runner.of('paper', args, runs=args.runs)
    outputs.show({'table9': table(runner, args.graphs, args.epochs)},
                 args.publish, 'reproduction.md')
    runner.report()


if __name__ == '__main__':
    cli.run(main)
