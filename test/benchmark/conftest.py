import importlib
import sys

import pytest
import torch

from harness import cli


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a script in this process, and returns what it printed."""
    def call(script, *arguments):
        monkeypatch.setattr(sys, 'argv', [script, *map(str, arguments)])
        cli.run(importlib.import_module(script).main)
        return capsys.readouterr().out

    yield call
    torch.set_num_threads(1)
