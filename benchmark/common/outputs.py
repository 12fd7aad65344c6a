"""Where a script's results, tables and figures go."""
import argparse
from pathlib import Path

from . import cli, files
from .store import OURS

DOCS = cli.REPOSITORY / 'docs'
SCRATCH = cli.REPOSITORY / 'results'
# The study behind each page of results.
STUDIES = {'accuracy.md': 'accuracy', 'performance.md': 'speed',
           'reproduction.md': 'paper', 'scaling.md': 'scale',
           'spectral.md': 'spectral'}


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


def documents(page: str) -> list[Path]:
    """A page of the manual, and its study's README if there is one."""
    readme = DOCS.parent / 'benchmark' / STUDIES[page] / 'README.md'
    return [file for file in (DOCS / page, readme) if file.exists()]


def show(tables: dict[str, str], publish: bool, page: str) -> None:
    """Prints the tables, and publishes each wherever it is marked.

    Its place is between ``<!-- name -->`` and ``<!-- end -->``, in the page
    or in the study's README.
    """
    for name, table in tables.items():
        print(f'\n{name}\n\n{table}')
        if publish:
            _publish(name, table, page)


def _publish(name: str, table: str, page: str) -> None:
    start, end = f'<!-- {name} -->', '<!-- end -->'
    marked = [file for file in documents(page)
              if start in file.read_text('utf-8')]
    if not marked:
        raise cli.UsageError(
            f'neither docs/{page} nor benchmark/{STUDIES[page]}/README.md '
            f'has the line {start}')
    for file in marked:
        head, rest = file.read_text('utf-8').split(start)
        files.write_text(file, f'{head}{start}\n\n{table}\n\n'
                         f'{rest[rest.index(end):]}')
