import sys
from pathlib import Path

import psutil
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch_geometric.data import Data

from reference import assert_near, awkward_graph, dense_matrix
from torch_geometric_tgcn import FullTaylorConv, TaylorConv
from torch_geometric_tgcn.transforms import Powers

STORED = Path(__file__).parents[1] / 'checkpoints'


def make_powers(dtype=torch.float32):
    x, edge_index, _ = awkward_graph()
    data = Data(x=x.to(dtype), edge_index=edge_index)
    return Powers.compute(data, 2, 'random_walk')


def scattered(source, target):
    def wrap(number):
        return (number + 2**63) % 2**64 - 2**63

    number = wrap((source * (2**32 + 15) + target + 1) * 0x5851F42D4C957F2D)
    return wrap((number ^ number >> 29) * 0x2545F4914F6CDD1D) / 2**63


@pytest.fixture
def file(tmp_path):
    path = tmp_path / 'new földer' / 'powers.safetensors'
    make_powers().save(path)
    return path


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_round_trip(file, dtype):
    powers = make_powers(dtype)
    powers.save(str(file))
    Powers.load(file).save(file)  # Over the very file that is mapped.
    loaded = Powers.load(str(file))
    assert repr(loaded) == repr(powers)
    assert torch.equal(loaded.degree, powers.degree)
    loaded[1].zero_()
    assert all(map(torch.equal, loaded, powers))
    assert list(file.parent.iterdir()) == [file]


def test_other_readers_open_it(file):
    plain = file.with_name('plain')
    plain.touch()
    assert file.stat().st_mode == plain.stat().st_mode
    with safe_open(file, 'pt') as opened:
        metadata = opened.metadata()
        # A file's checksum has to mean the same to every later release.
        assert float(metadata.pop('checksum')) == pytest.approx(
            sum(scattered(*edge) for edge in awkward_graph()[1].t().tolist()))
        assert metadata == {
            'format': 'torch_geometric_tgcn.powers', 'version': '1', 'K': '2',
            'matrix': 'RandomWalkMatrix()', 'flow': 'source_to_target'}
        assert torch.equal(opened.get_tensor('powers')[:, 2],
                           Powers.load(file)[2])


def test_files_of_version_1_open():
    data = Data.from_dict(torch.load(STORED / 'powers_in_data.pt'))
    P = dense_matrix('gcn', data.edge_index, data.edge_weight, 6)
    layer = TaylorConv(3, 4)
    for powers in (data.powers, Powers.load(STORED / 'powers.safetensors')):
        powers.check(data)
        assert_near(powers[2], P @ P @ data.x.double())
        assert_near(layer.forward_precomputed(powers),
                    layer(data.x, data.edge_index, data.edge_weight))


def test_stored_powers_of_the_former_normalised_laplacian():
    # Written while an isolated node had a 1 on the diagonal.
    data = Data.from_dict(torch.load(STORED / 'laplacian_powers_in_data.pt'))
    file = STORED / 'laplacian_powers.safetensors'
    isolated = data.powers.degree == 0
    assert load_file(file)['powers'][isolated, 1:].all() and isolated.any()
    graph = (data.x, data.edge_index, data.edge_weight)
    P = dense_matrix('normalized_laplacian', *graph[1:], 6)
    layer = FullTaylorConv(3, 4, K=2, alpha=0.3, matrix='normalized_laplacian')
    for powers in (data.powers, Powers.load(file)):
        for k in range(3):
            for power in (powers[k], powers[k - 3]):
                assert_near(power, P.matrix_power(k) @ data.x.double())
        assert_near(layer.forward_precomputed(powers), layer(*graph))


def test_every_cut_is_refused(file):
    whole = file.read_bytes()
    for size in range(len(whole)):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match='cut short'):
            Powers.load(file)


@pytest.mark.parametrize('change, message', [({'version': '2'}, 'Upgrade'),
                                             ({'K': '3'}, 'states K=3'),
                                             ({'format': 'pt'}, 'holds no')])
def test_wrong_metadata(file, change, message):
    with safe_open(file, 'pt') as opened:
        metadata = opened.metadata()
    other = file.with_name('other')
    save_file(load_file(file), other, {**metadata, **change})
    with pytest.raises(ValueError, match=message):
        Powers.load(other)


def test_a_failed_write_keeps_the_old_file(file, monkeypatch):
    def fail(tensors, path, metadata):
        path.write_bytes(b'half')
        raise OSError('disk full')

    before = file.read_bytes()
    monkeypatch.setattr('torch_geometric_tgcn.files.save_file', fail)
    with pytest.raises(OSError, match='disk full'):
        make_powers().save(file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


def test_writes_nothing_that_it_cannot_read(file):
    with pytest.raises(ValueError, match='float16'):
        make_powers().to(torch.float16).save(file)
    assert Powers.load(file).K == 2


@pytest.mark.skipif(sys.platform != 'linux', reason='reads shared pages')
def test_loading_maps_the_file(file):
    def private_bytes():
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    Powers(torch.ones(50_000, 2, 256), torch.ones(50_000), 'P', '').save(file)
    before = private_bytes()
    powers = Powers.load(file)
    for rows in torch.arange(50_000).split(500):
        assert powers.select(rows, 1).all()
    assert private_bytes() - before < file.stat().st_size / 4
