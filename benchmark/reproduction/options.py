"""The options and the output that the three scripts share."""
import argparse
from pathlib import Path

from harness import cli, pages

PAGE = pages.DOCS / 'reproduction.md'
SCRATCH = cli.REPOSITORY / 'results'


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument(
        '--out', type=cli.path, metavar='FOLDER',
        help='where results are kept and resumed from. The default, '
        'benchmark/results, holds ours: name another to run everything anew')
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument('--quick', action='store_true',
                      help='a run of seconds that only shows that it works')
    mode.add_argument('--publish', action='store_true',
                      help='also write the tables and figures into the manual')
    args = parser.parse_args()
    args.figures = (pages.DOCS / 'figures' if args.publish else
                    args.out or (SCRATCH / 'quick' if args.quick else SCRATCH))
    args.out = args.out or (SCRATCH / 'quick' if args.quick else pages.RESULTS)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f'cannot use the folder {args.out}: {error.strerror}')
    return args


def show(tables: dict[str, str], publish: bool, page: Path = PAGE) -> None:
    for name, table in tables.items():
        print(f'\n{name}\n\n{table}')
        if publish:
            pages.fill(page, name, table)
