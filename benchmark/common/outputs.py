"""Where a script's results, tables and figures go."""
import argparse
from pathlib import Path

from . import cli, pages
from .store import OURS

SCRATCH = cli.REPOSITORY / 'results'


def parse(parser: argparse.ArgumentParser, resumes: bool = True,
          publishes: bool = True) -> argparse.Namespace:
    """Adds ``--out``, ``--quick`` and ``--publish``, and parses."""
    parser.add_argument(
        '--out', type=cli.path, metavar='FOLDER',
        help='where results are kept and resumed from. By default they are '
        "ours, in the study's folder: name another to run everything anew"
        if resumes else 'where results go (default: results)')
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument('--quick', action='store_true',
                      help='a run of seconds that only shows that it works')
    parser.set_defaults(publish=False)
    if publishes:
        mode.add_argument(
            '--publish', action='store_true',
            help='also write the tables and figures into the manual')
    args = parser.parse_args()

    scratch = SCRATCH / 'quick' if args.quick else SCRATCH
    is_kept = args.publish or (resumes and not args.quick)
    args.figures = (pages.DOCS / 'figures' if args.publish else args.out
                    or scratch)
    args.out = args.out or (OURS if is_kept else scratch)
    if args.out.exists() and not args.out.is_dir():
        parser.error(f'{args.out} is not a folder')
    if args.publish:
        cli.check_writable(pages.DOCS)
    if not resumes:  # Stored results print from a read-only folder too.
        cli.check_writable(args.out)
        cli.check_writable(args.figures)
    return args


def show(tables: dict[str, str], publish: bool,
         page: Path = pages.DOCS / 'reproduction.md') -> None:
    for name, table in tables.items():
        print(f'\n{name}\n\n{table}')
        if publish:
            pages.fill(page, name, table)
