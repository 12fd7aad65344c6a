"""Compares training on sampled neighbours with training on the whole graph.

It needs pyg-lib or torch-sparse. Each result is stored as it comes, so a
stopped command resumes.
"""
from common import cli, datasets, outputs
from common.runner import Runner
from scale.sampling import table


def main() -> None:
    parser = cli.Parser(__doc__)
    names = [name for name in datasets.DATASETS
             if name not in datasets.SCORED_BY_AUC]
    parser.add_argument('--dataset', type=cli.one_of(names), default='PubMed',
                        help='default: PubMed')
    parser.add_count('--runs', 'runs of each row (default: 5)')
    parser.add_root()
    args = outputs.parse(parser)

    runner = Runner.of('scale', args,
                       runs=args.runs or (1 if args.quick else 5))
    outputs.show({'sampling': table(runner, args.dataset)}, args.publish,
                 'scaling.md')
    runner.report()


if __name__ == '__main__':
    cli.run(main)
