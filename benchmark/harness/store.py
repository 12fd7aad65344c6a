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
from .cli import UsageError, check_writable

FORMAT = 1
Record = dict[str, Any]


class Store:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._records = self._read()

    def __contains__(self, settings: Record) -> bool:
        return _key(settings) in self._records

    def items(self) -> list[tuple[Record, Record]]:
        """The settings and the result of each record."""
        return [(record['settings'], record['result'])
                for record in self._records.values()]

    def get(self, settings: Record, compute: Callable[[], Record]) -> Record:
        """Returns the stored result, or computes and stores it."""
        key = _key(settings)
        if key not in self._records:
            file = self.file.resolve()
            check_writable(file.parent)
            record = {'format': FORMAT, 'settings': settings,
                      'versions': files.versions(), 'result': compute()}
            file.parent.mkdir(parents=True, exist_ok=True)
            # Others may have added results. The lock lies beside the file, as
            # that is the one folder which all writers share.
            with FileLock(file.with_name(f'.{file.name}.lock'), mode=0o666):
                self._records = {**self._read(), key: record}
                files.write_text(self.file, ''.join(
                    json.dumps(record, separators=(',', ':')) + '\n'
                    for record in self._records.values()))
        return self._records[key]['result']

    def _read(self) -> dict[str, Record]:
        if not self.file.exists():
            return {}
        records = {}
        for number, line in enumerate(self.file.read_bytes().splitlines(), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if record['format'] != FORMAT:
                    raise UsageError(
                        f"{self.file} has the format {record['format']}, and "
                        f"this release reads {FORMAT}; upgrade it")
                if not all(isinstance(record[part], dict)
                           for part in ('settings', 'result')):
                    raise TypeError
                records[_key(record['settings'])] = record
            except (ValueError, KeyError, TypeError) as error:
                raise UsageError(f'line {number} of {self.file} is not a '
                                 f'result; delete that line') from error
        return records


def _key(settings: Record) -> str:
    return json.dumps(settings, sort_keys=True)
