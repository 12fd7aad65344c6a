"""Reproduces Table VIII and Figure 4: part segmentation on ShapeNet.

Each result is stored as it comes, so a stopped command resumes.
"""
from common import cli, outputs
from common.runner import Runner
from paper.point_cloud import draw, load_clouds, table


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_count('--clouds', 'at most this many a category', 20)
    parser.add_argument('--figure', type=cli.output_file, metavar='FILE',
                        help='also draw Figure 4 into this PNG file')
    parser.add_root()
    args = outputs.parse(parser)

    clouds = load_clouds(args.root, 1 if args.quick else args.clouds)
    if args.quick:
        clouds = dict(list(clouds.items())[:1])
    runner = Runner.of('paper', args, epochs=2 if args.quick else 200)
    outputs.show({'table8': table(runner, clouds)}, args.publish,
                 'reproduction.md')
    runner.report()
    if args.figure:
        draw([group[0] for group in clouds.values()][:3], runner.epochs,
             args.figure)


if __name__ == '__main__':
    cli.run(main)
