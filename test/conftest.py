import importlib
import os
import runpy
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from torch_geometric import seed_everything

from reference import LAYERS, MATRICES
from torch_geometric_tgcn import backend

settings.register_profile('seeded', derandomize=True, database=None,
                          deadline=None, max_examples=25,
                          suppress_health_check=list(HealthCheck))
settings.load_profile('seeded')
torch.set_num_threads(1)  # The tests run side by side.

# Each Python that a test starts finds the guard on its path, and runs it too.
OFFLINE = Path(__file__).parent / 'benchmark' / 'offline'
runpy.run_path(str(OFFLINE / 'sitecustomize.py'))
os.environ['PYTHONPATH'] = os.pathsep.join(
    filter(None, [str(OFFLINE), os.environ.get('PYTHONPATH')]))


def pytest_configure(config):
    # These caches would go into the user's home, and into the checkout.
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    for name in ('MPLCONFIGDIR', 'HYPOTHESIS_STORAGE_DIRECTORY'):
        os.environ.setdefault(name, folder.name)


def pytest_addoption(parser):
    parser.addoption('--require-sparse', action='store_true',
                     help='fail, and do not skip, without torch-sparse')


def pytest_itemcollected(item):
    if 'real_data' in item.fixturenames:
        item.add_marker('real_data')


@pytest.fixture(autouse=True)
def seeded():
    seed_everything(0)  # PyG also draws from NumPy and from `random`.


@pytest.fixture(params=['plain', 'fused'] if backend.has_fused() else
                ['plain'])
def both_kernels(request, monkeypatch):
    monkeypatch.setattr(backend, 'use_fused', request.param == 'fused')


@pytest.fixture(params=LAYERS)
def kind(request):
    return request.param


@pytest.fixture(params=MATRICES)
def matrix(request):
    return request.param


@pytest.fixture
def torch_sparse(request):
    if request.config.getoption('--require-sparse'):
        importlib.import_module('torch_scatter')
        return importlib.import_module('torch_sparse')
    return pytest.importorskip('torch_sparse')


@pytest.fixture
def real_data():
    """Gives the folder of a data set class, if its raw files are at hand."""
    def folder(class_name, name):
        if not os.environ.get('TGCN_DATA'):
            pytest.skip('TGCN_DATA is not set')
        root = Path(os.environ['TGCN_DATA']) / class_name
        if not (root / name / 'raw').is_dir():
            pytest.skip(f'TGCN_DATA does not hold {name}')
        return root

    return folder
