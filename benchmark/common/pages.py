"""Puts generated tables into the manual."""
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tabulate import tabulate

from . import files
from .cli import REPOSITORY

DOCS = REPOSITORY / 'docs'


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate(list(rows), header, tablefmt='github',
                    disable_numparse=True)


def fill(page: Path, name: str, table: str) -> None:
    """Replaces what stands between ``<!-- name -->`` and ``<!-- end -->``."""
    text, count = re.subn(rf'(<!-- {re.escape(name)} -->).*?(<!-- end -->)',
                          lambda found: f'{found[1]}\n\n{table}\n\n{found[2]}',
                          page.read_text(encoding='utf-8'), flags=re.DOTALL)
    if count != 1:
        raise LookupError(f'{page} has {count} places for the table {name!r}')
    files.write_text(page, text)
