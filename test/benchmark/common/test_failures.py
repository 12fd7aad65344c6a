"""Other writers, dead workers and folders that cannot be written."""
import errno
import functools
import multiprocessing
import operator
import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from common import cli, files, workers
from common.store import Store


def test_writers_that_share_only_the_results_lose_none(tmp_path, monkeypatch):
    # No two calls see the same temporary folder.
    monkeypatch.setattr(tempfile, 'gettempdir',
                        lambda: tempfile.mkdtemp(dir=tmp_path))
    file = tmp_path / 'a.jsonl'

    def write(writer):
        store = Store(file)
        for run in range(30):
            store.get({'writer': writer, 'run': run}, dict)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    assert len(Store(file).items()) == 90


@pytest.mark.parametrize('failure, error, message', [
    (functools.partial(signal.raise_signal, signal.SIGTERM), cli.UsageError,
     'a worker died'),
    (functools.partial(int, 'x'), ValueError, 'invalid literal')])
def test_a_failed_worker_ends_the_others(failure, error, message):
    jobs = [failure, *[functools.partial(time.sleep, 300)] * 3]
    before, start = multiprocessing.active_children(), time.monotonic()
    with pytest.raises(error, match=message):
        workers.run_all(operator.methodcaller('__call__'), jobs, 2, 'run')
    assert time.monotonic() - start < 300
    assert set(multiprocessing.active_children()) <= set(before)


@pytest.fixture
def read_only(tmp_path, monkeypatch):
    """A folder that refuses new files, even to the superuser."""
    def guarded(path, flags, *args, real=os.open, **options):
        if flags & (os.O_WRONLY | os.O_RDWR) and Path(path).is_relative_to(
                tmp_path):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real(path, flags, *args, **options)

    monkeypatch.setattr(os, 'open', guarded)
    return tmp_path


@pytest.mark.parametrize('command', [
    'accuracy --dataset Digits --out', 'paper table3 --out',
    'paper figure1 --out', 'sampling --out', 'sbm --out', 'tune --out',
    'filters --out', 'spectral_tour --out', 'citation --json', 'speed --json',
    'point_cloud --figure', 'scale --out'])
def test_a_read_only_folder_is_refused_before_any_work(run, read_only, command,
                                                       monkeypatch):
    if command.startswith('scale'):
        pytest.importorskip('resource')
        monkeypatch.setattr('sys.platform', 'linux')
    monkeypatch.setattr('torch.manual_seed', None)
    monkeypatch.setattr(workers, 'pool', None)
    monkeypatch.setattr('common.datasets.open_dataset', None)
    with pytest.raises(SystemExit, match='cannot write into .*Read-only'):
        run(*command.split(), read_only / 'new')


def test_a_read_only_folder_serves_what_it_holds(read_only):
    (read_only / 'a.jsonl').write_text(
        '{"format": 1, "settings": {}, "result": {"test": 1}}')
    assert Store(read_only / 'a.jsonl').get({}, None) == {'test': 1}


def test_a_full_disk_is_one_line_and_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(file, *args, **options):
        file.touch()
        raise OSError(errno.ENOSPC, 'No space left')

    files.write_text(tmp_path / 'a', 'old')
    monkeypatch.setattr(Path, 'write_text', fail)
    with pytest.raises(SystemExit, match='No space left'):
        cli.run(lambda: files.write_text(tmp_path / 'a', 'new'))
    assert [file.read_text() for file in tmp_path.iterdir()] == ['old']
