"""Where a script's results, tables and figures go."""
import argparse

from . import cli, files
from .store import OURS

DOCS = cli.REPOSITORY / 'docs'
SCRATCH = cli.REPOSITORY / 'results'


def parse(parser: cli.Parser, resumes: bool = True,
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
    if publishes:
        mode.add_argument(
            '--publish', action='store_true',
            help='also write the tables and figures into the manual')
    args = parser.parse_args()

    scratch = SCRATCH / 'quick' if args.quick else SCRATCH
    is_kept = args.publish or (resumes and not args.quick)
    args.figures = (DOCS / 'figures' if args.publish else args.out
                    or scratch)
    args.out = args.out or (OURS if is_kept else scratch)
    if args.out.exists() and not args.out.is_dir():
        parser.error(f'{args.out} is not a folder')
    if args.publish:
        cli.check_writable(DOCS)
    if not resumes:  # Stored results print from a read-only folder too.
        cli.check_writable(args.out)
        cli.check_writable(args.figures)
    return args


def show(tables: dict[str, str], publish: bool, page: str) -> None:
    """A page has a table between ``<!-- name -->`` and ``<!-- end -->``."""
    for name, table in tables.items():
        print(f'\n{name}\n\n{table}')
        if publish:
            start, end = f'<!-- {name} -->', '<!-- end -->'
            head, rest = (DOCS / page).read_text('utf-8').split(start)
            files.write_text(DOCS / page, f'{head}{start}\n\n{table}\n\n'
                             f'{rest[rest.index(end):]}')
