"""Reproduces Table IX: node classification on generated graphs.

Each result is stored as it comes, so a stopped command resumes.
"""
from common import cli, outputs
from common.runner import Runner
from paper import sbm


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_count('--graphs', 'graphs for each task', 1000, low=10)
    parser.add_count('--epochs', 'epochs of a run', 80)
    parser.add_count('--batch_size', 'graphs in a batch', 32)
    parser.add_count('--runs', 'runs of each model', 3)
    parser.add_argument('--doubled', action='store_true',
                        help='also check convergence, by one run of each '
                        'model with twice the epochs')
    parser.add_device()
    parser.add_jobs()
    args = outputs.parse(parser)
    if args.quick:
        args.graphs, args.epochs, args.batch_size, args.runs = 10, 1, 4, 1

    runner = Runner.of('paper', args, runs=args.runs)
    sizes = args.graphs, args.epochs, args.batch_size
    tables = {'table9': sbm.table(runner, *sizes)}
    if args.doubled:
        tables['table9 doubled'] = sbm.doubled(runner, *sizes)
    outputs.show(tables, args.publish, 'reproduction.md')
    runner.report()


if __name__ == '__main__':
    cli.run(main)
