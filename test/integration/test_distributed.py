"""``examples/distributed.py`` in two processes, on loopback."""
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / 'examples' / 'distributed.py'
pytestmark = pytest.mark.skipif(sys.platform != 'linux',
                                reason="uses the interface 'lo'")


@pytest.fixture
def way(request):
    """One way in each environment, as every start takes seconds."""
    if not request.config.getoption('--require-sparse'):
        return 'powers'
    return 'sampling'


@pytest.fixture
def torchrun():
    started = []

    def start(*arguments):
        with socket.socket() as probe:
            probe.bind(('127.0.0.1', 0))
            port = probe.getsockname()[1]
        started.append(psutil.Popen(
            [sys.executable, '-m', 'torch.distributed.run',
             '--nproc-per-node=2', '--master-addr=127.0.0.1',
             f'--master-port={port}', *map(str, arguments)],
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            env={**os.environ, 'CUDA_VISIBLE_DEVICES': '',
                 'GLOO_SOCKET_IFNAME': 'lo', 'OMP_NUM_THREADS': '1'}))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.terminate()


def finish(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    return output


def test_gradients_equal_those_of_the_joined_batch(torchrun, way, tmp_path):
    finish(torchrun(Path(__file__).with_name('joined_batch.py'), EXAMPLE, way,
                    tmp_path))
    for rank in range(2):
        parallel, alone = torch.load(tmp_path / f'{rank}.pt')
        torch.testing.assert_close(parallel, alone)
        betas = [grad for name, grad in parallel.items() if 'beta' in name]
        assert min(grad.count_nonzero() for grad in betas) > 20


def test_a_killed_run_ends_as_an_unbroken_one(torchrun, way, tmp_path):
    options = (EXAMPLE, '--way', way, '--epochs', 12, '--batch_size', 32,
               '--checkpoint')
    broken = torchrun(*options, tmp_path / 'broken.pt')
    next(line for line in broken.stdout if line.startswith('Epoch 2:'))
    broken.children()[-1].kill()
    broken.communicate(timeout=300)
    assert broken.returncode != 0

    output = finish(torchrun(*options, tmp_path / 'broken.pt'))
    assert 2 <= int(re.search(r'Resuming after epoch (\d+)', output)[1]) < 12
    assert float(re.search(r'Epoch 12: .* (\S+)', output)[1]) > 0.7
    finish(torchrun(*options, tmp_path / 'whole.pt'))
    resumed, whole = (torch.load(tmp_path / name)['model']
                      for name in ('broken.pt', 'whole.pt'))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_failed_save_keeps_the_last_checkpoint(tmp_path):
    save = runpy.run_path(str(EXAMPLE))['save_atomically']
    file = tmp_path / 'checkpoint.pt'
    save({'epochs': 1}, file)
    with pytest.raises(TypeError, match='pickle'):
        save({'epochs': 2, 'unsavable': (i for i in ())}, file)
    assert torch.load(file) == {'epochs': 1}


def test_the_fingerprint_tells_graphs_apart():
    example = runpy.run_path(str(EXAMPLE))
    graphs = [example['load_graph']() for _ in range(3)]
    graphs[2].train_mask[0] ^= True
    first, same, other = map(example['fingerprint'], graphs)
    assert first == same != other
