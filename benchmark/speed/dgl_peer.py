"""DGL as a peer. It needs an older torch, so it has a process of its own."""
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import add_remaining_self_loops, sort_edge_index

from common import timing
from common.cli import UsageError

from .dgl_worker import REPLY, read_tensors, write_tensors

# LLVM's OpenMP spins for 200 ms, which each turn would have to wait out. 20 ms
# still keep its threads awake from one kernel to the next.
DEFAULTS = {'DGLBACKEND': 'pytorch', 'KMP_BLOCKTIME': '20'}


class DglProcess:
    """Holds one graph and one layer. It is a step that times its own turns."""
    def __init__(self, process: subprocess.Popen, file: str) -> None:
        self.process, self.file = process, file
        self.versions = self._ask('versions')

    def set_graph(self, edge_index: Tensor, num_nodes: int) -> None:
        looped, _ = add_remaining_self_loops(edge_index, num_nodes=num_nodes)
        write_tensors(self.file, {'edge_index': sort_edge_index(looped)})
        self._ask('set_graph', num_nodes)

    def set_layer(self, ours: torch.nn.Module, x: Tensor,
                  grad: Tensor | None) -> None:
        given = {'weight': ours.lin.weight, 'bias': ours.bias, 'x': x}
        write_tensors(self.file, given if grad is None else
                      {**given, 'grad': grad})
        self._ask('set_layer', torch.get_num_threads())

    def __call__(self) -> dict[str, Tensor]:
        self._ask('results')
        return read_tensors(self.file)

    def turn(self) -> list[float]:
        timing.wait_until_idle()  # The worker does so before it replies.
        return self._ask('turn')

    def _ask(self, *request: object) -> Any:
        with contextlib.suppress(OSError):  # Its last words say why it ended.
            self.process.stdin.write(json.dumps(request) + '\n')
            self.process.stdin.flush()
        last_words = 'it printed nothing'
        for line in self.process.stdout:
            if line.startswith(REPLY):
                return json.loads(line.removeprefix(REPLY))
            last_words = line.strip() or last_words
        raise UsageError(f'{self.process.args[0]} could not run DGL '
                         f'({last_words}); give --dgl-python a Python that '
                         f'can import torch and dgl')


@contextlib.contextmanager
def dgl_process(python: Path | None) -> Iterator[DglProcess | None]:
    if python is None:
        yield None
        return
    if not (program := shutil.which(python)):
        raise UsageError(f'{python} is not a program; give --dgl-python the '
                         f"Python of DGL's environment, as in ENV/bin/python")
    with tempfile.TemporaryDirectory() as folder:
        file = os.path.join(folder, 'tensors.npz')
        with timing.on_all_our_cores():
            process = subprocess.Popen(
                [os.path.abspath(program), '-m', 'speed.dgl_worker', file],
                cwd=Path(__file__).parents[1], env={**DEFAULTS, **os.environ},
                stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT, text=True, errors='replace')
        try:
            yield DglProcess(process, file)
        finally:
            process.kill()
            process.communicate()
