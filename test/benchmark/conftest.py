import runpy
import sys

import pytest
import torch

from common import cli


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a script in this process, and returns what it printed."""
    def call(script, *arguments):
        monkeypatch.setattr(sys, 'argv', [script, *map(str, arguments)])
        # By its path, as an import would find the folder of the same name.
        runpy.run_path(str(cli.REPOSITORY / 'benchmark' / f'{script}.py'),
                       run_name='__main__')
        out, err = capsys.readouterr()
        print(err, end='', file=sys.stderr)  # For the test to read.
        return out

    yield call
    torch.set_num_threads(1)
