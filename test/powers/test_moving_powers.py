import pickle
from multiprocessing import get_all_start_methods
from multiprocessing.reduction import ForkingPickler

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
from torch_geometric_tgcn.transforms import Powers, PrecomputePowers

forks = pytest.mark.skipif('fork' not in get_all_start_methods(),
                           reason='needs fork')


@pytest.fixture
def data():
    x, edge_index, _ = random_graph(30, 200)
    return PrecomputePowers(2)(Data(x, edge_index))


@pytest.fixture
def file(data, tmp_path):
    data.powers.save(tmp_path / 'powers')
    return tmp_path / 'powers'


def from_worker(collate_fn, context='fork', items=(0, 1)):
    return list(DataLoader(items, None, num_workers=1, collate_fn=collate_fn,
                           multiprocessing_context=context))


def values_of(powers):
    return powers._table.values


@forks
@pytest.mark.parametrize('mapped', [False, True])
def test_a_worker_returns_the_very_same_values(data, file, mapped):
    powers = Powers.load(file) if mapped else data.powers
    file.unlink()
    for batch in from_worker(lambda _: Data(powers=powers).cpu()):
        assert values_of(batch.powers) is values_of(powers)
    assert not values_of(powers).is_shared()


@forks
def test_a_file_that_a_worker_opened_is_mapped(data, file):
    for powers in from_worker(lambda _: Powers.load(file)):
        assert not values_of(powers).is_shared()
        assert all(map(torch.equal, powers, data.powers))


def test_a_spawned_worker_maps_a_file_that_was_replaced(data, file):
    powers = Powers.load(file)
    PrecomputePowers(1, 'adjacency')(data).powers.save(file)
    # The worker reads `powers[2]` itself, and returns the powers beside it.
    (power, ), (returned, ) = from_worker(
        tuple, 'spawn', [map(powers.__getitem__, [2]), [powers]])
    P = dense_matrix('gcn', data.edge_index, None, 30)
    assert_near(power, P @ P @ data.x.double())
    assert values_of(returned) is values_of(powers)
    assert not values_of(powers).is_shared()


def test_powers_that_were_dropped_meanwhile(file, monkeypatch):
    powers = Powers.load(file)
    powers._table.maker_pid = -1
    monkeypatch.setattr('torch_geometric_tgcn.powers.table.get_worker_info',
                        object)
    message = ForkingPickler.dumps(powers)
    del powers
    with pytest.raises(RuntimeError, match='Build the loader again'):
        pickle.loads(message)


def test_a_stored_graph_holds_mapped_powers_whole(data, file):
    stored = file.with_name('data.pt')
    torch.save(Data(powers=Powers.load(file)).to_dict(), stored)
    file.unlink()
    loaded = torch.load(stored, weights_only=True)['powers']
    assert all(map(torch.equal, loaded, data.powers))


def test_the_powers_move_with_their_graph(data, monkeypatch):
    moves = []
    monkeypatch.setattr(Powers, 'to', lambda powers, device, *_: (
        moves.append(device) or powers))
    graph = Data(powers=data.powers)
    graph.cpu().cuda().cuda(1)
    assert moves == ['cpu', 'cuda', 1]


@on_pretend_device
def test_batches_share_one_copy_on_a_device():
    x, edge_index, _ = random_graph(30, 200)
    data, layer = PrecomputePowers(2)(Data(x, edge_index)), make_layer('type4')
    wanted = expected(layer, x, edge_index, None, 'gcn')
    layer.to(DEVICE)
    moved = data.clone().to(DEVICE)
    assert_near(layer.forward_precomputed(moved.powers), wanted)
    for ids in torch.arange(30).split(15):
        powers = data.subgraph(ids).to(DEVICE).powers
        assert values_of(powers) is values_of(moved.powers)
        assert_near(layer.forward_precomputed(powers, ids), wanted[ids])
    assert moved.powers[2].device.type == DEVICE
    assert torch.equal(moved.cpu().powers[2], data.powers[2])
