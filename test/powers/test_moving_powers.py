"""Powers in other processes, in torch's files, and on other devices."""
from multiprocessing import get_all_start_methods

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Data

from pretend_device import DEVICE, on_pretend_device
from reference import (
    assert_near,
    dense_matrix,
    expected,
    make_layer,
    random_graph,
)
from torch_geometric_tgcn.transforms import Powers


@pytest.fixture
def data():
    return Data(*random_graph(30, 200)[:2])


@pytest.fixture
def powers(data):
    return Powers.compute(data, 2)


@pytest.fixture
def file(powers, tmp_path):
    powers.save(tmp_path / 'powers')
    return tmp_path / 'powers'


def from_worker(collate_fn, context='fork', items=(0, 1)):
    return list(DataLoader(items, None, num_workers=1, collate_fn=collate_fn,
                           multiprocessing_context=context))


@pytest.mark.skipif('fork' not in get_all_start_methods(), reason='needs fork')
def test_a_file_that_a_worker_opened_is_mapped(powers, file):
    for opened in from_worker(lambda _: Powers.load(file).cpu()):
        assert not opened._values.is_shared()
        assert all(map(torch.equal, opened, powers))


def test_a_spawned_worker_shares_powers_and_a_replaced_file(data, powers,
                                                            file):
    mapped = Powers.load(file)
    Powers.compute(data, 1, 'adjacency').save(file)
    # The worker reads the second power of each itself.
    found = from_worker(tuple, 'spawn', [map(one.__getitem__, [2])
                                         for one in (mapped, powers)])
    P = dense_matrix('gcn', data.edge_index, None, 30)
    for power, in found:
        assert_near(power, P @ P @ data.x.double())
    assert powers._values.is_shared() and not mapped._values.is_shared()


def test_torch_stores_mapped_powers_whole(data, powers, file):
    torch.save(Powers.load(file), stored := file.with_name('powers.pt'))
    file.unlink()
    loaded = torch.load(stored, weights_only=True)
    assert all(map(torch.equal, loaded, powers))
    with pytest.raises(ValueError, match='other edges'):
        loaded.check(Data(data.x, data.edge_index[:, 1:]))


def test_the_powers_move_with_a_graph_that_holds_them(powers, monkeypatch):
    moves = []
    monkeypatch.setattr(Powers, 'to', lambda powers, device, *_: (
        moves.append(device) or powers))
    Data(powers=powers).cpu().cuda().cuda(1)
    assert moves == ['cpu', 'cuda', 1]


@on_pretend_device
def test_a_layer_on_a_device_takes_powers_from_either_side():
    x, edge_index, _ = random_graph(30, 200)
    powers, layer = Powers.compute(Data(x, edge_index), 2), make_layer('type4')
    wanted, ids = expected(layer, x, edge_index, None, 'gcn'), [17, 3]
    moved = powers.to(DEVICE)
    for one in (powers, moved):
        assert_near(layer.to(DEVICE).forward_precomputed(one, ids),
                    wanted[ids])
    moved.check(Data(x, edge_index))
    assert moved[2].device.type == DEVICE and moved.to(DEVICE) is moved
    assert torch.equal(moved.cpu()[2], powers[2])
