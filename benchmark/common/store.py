"""Results on disk, so that a long experiment resumes where it stopped.

A store is a JSON Lines file. Each line holds ``format``, ``settings``,
``versions`` and ``result``, and serves only those very settings.
"""
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from . import files
from .cli import REPOSITORY, UsageError, check_writable

FORMAT = 1
# As an --out folder, it stands for the studies' folders of our own results.
OURS = REPOSITORY / 'benchmark' / 'results'
Record = dict[str, Any]


def locate(out: Path, study: str, name: str) -> Path:
    """The file that has this name in an --out folder."""
    if out.resolve() != OURS:
        return out / name
    return OURS.parent / study / 'results' / name.removeprefix(f'{study}/')


class Store:
    """``older`` has files to read too, with the settings that each implies."""
    def __init__(self, file: Path,
                 older: dict[Path, Record] | None = None) -> None:
        self.file = file
        self._records: dict[str, Record] = {}
        for source, implied in {**(older or {}), file: {}}.items():
            self._records |= _read(source, implied)
        self._found = set(self._records)
        # For each result that was served, whether it was there at the start.
        self.served: dict[str, bool] = {}

    def __contains__(self, settings: Record) -> bool:
        return _key(settings) in self._records

    def items(self) -> list[tuple[Record, Record]]:
        """The settings and the result of each record."""
        return [(record['settings'], record['result'])
                for record in self._records.values()]

    def check_writable(self) -> None:
        check_writable(self.file.resolve().parent)

    def get(self, settings: Record, compute: Callable[[], Record]) -> Record:
        """Returns the stored result, or computes and stores it."""
        key = _key(settings)
        if key not in self._records:  # Another process may have added it.
            self._records |= _read(self.file, {})
        if key not in self._records:
            self.check_writable()
            record = {'format': FORMAT, 'settings': settings,
                      'versions': files.versions(), 'result': compute()}
            file = self.file.resolve()
            file.parent.mkdir(parents=True, exist_ok=True)
            # Beside the file is the one folder that all its writers share.
            with FileLock(file.with_name(f'.{file.name}.lock'), mode=0o666):
                records = {**_read(file, {}), key: record}
                files.write_text(file, ''.join(
                    json.dumps(record, separators=(',', ':')) + '\n'
                    for record in records.values()))
            self._records |= records
        self.served[key] = key in self._found
        return self._records[key]['result']


def _read(file: Path, implied: Record) -> dict[str, Record]:
    records = {}
    lines = file.read_bytes().splitlines() if file.exists() else []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if record['format'] != FORMAT:
                raise UsageError(
                    f"{file} has the format {record['format']}, and this "
                    f"release reads {FORMAT}; upgrade it")
            settings = {**implied, **record['settings']}
            records[_key(settings)] = {**record, 'settings': settings,
                                       'result': {**record['result']}}
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f'line {number} of {file} is not a result; '
                             f'delete that line') from error
    return records


def _key(settings: Record) -> str:
    return json.dumps(settings, sort_keys=True)
