"""Reproduces the paper's experiments on citation graphs.

Each result is stored as it comes, so a stopped command resumes.
"""
from common import cli, outputs, plots
from common.runner import Runner
from paper import best_chance, causes, figures, tables
from paper.published import DATASETS

# Each experiment, with the data sets that the paper runs it on.
EXPERIMENTS = {
    'table3': (tables.table3, DATASETS),
    'table4': (tables.table4, DATASETS[:2]),
    'table5': (tables.table5, DATASETS[:2]),
    'table6': (tables.table6, DATASETS),
    'table7': (tables.table7, DATASETS),
    'figure1': (figures.figure1, DATASETS),
    'figure2': (figures.figure2, DATASETS[:1]),
    'figure3': (figures.figure3, DATASETS[:1]),
    'causes': (causes.causes, DATASETS),
    'one_layer': (causes.one_layer, DATASETS[:2]),
    'protocols': (causes.protocols, DATASETS[1:2]),
    'best_chance': (best_chance.best_chance, DATASETS),
    'shift': (tables.shift, DATASETS[:2]),
}


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_names('experiment', EXPERIMENTS)
    parser.add_names('--dataset', DATASETS, "those of the paper's experiment")
    parser.add_count('--runs', 'runs of each model (default: 10)')
    parser.add_jobs()
    parser.add_root()
    args = outputs.parse(parser)

    runner = Runner.of('paper', args,
                       runs=args.runs or (1 if args.quick else 10))
    names = args.experiment or EXPERIMENTS
    if any(name.startswith('figure') for name in names):
        cli.check_writable(args.figures)
    for name in names:
        experiment, usual = EXPERIMENTS[name]
        result = experiment(
            runner, args.dataset or (usual[:1] if args.quick else usual))
        if isinstance(result, dict):
            outputs.show(result, args.publish, 'reproduction.md')
        else:
            plots.save(result, args.figures / f'{name}.png')
            print(f'\nWrote {args.figures / name}.png')
    runner.report()


if __name__ == '__main__':
    cli.run(main)
