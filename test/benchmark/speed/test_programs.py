"""Each case refuses programs that disagree, so running it compares them."""
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import FakeDataset
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import k_hop_subgraph

from common import datasets, timing
from pretend_device import DEVICE, on_pretend_device
from speed import contest, layers, programs
from speed.contest import Bench
from torch_geometric_tgcn import backend
from torch_geometric_tgcn.graph.cache import GraphCache


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, 'TURN_SECONDS', 0)
    return Bench(tmp_path, 'cpu', quick=True)


def test_no_batch_of_graphs_finds_its_matrix_built(bench, monkeypatch):
    counts = {False: 0, True: 0}

    def find(cache, options, tensors, build, *rest, find=GraphCache.find):
        def counted():
            counts[backend.use_fused] += 1
            return build()

        return find(cache, options, tensors, counted, *rest)

    monkeypatch.setattr(GraphCache, 'find', find)
    dataset = FakeDataset(40, avg_num_nodes=5, avg_degree=2, num_channels=3)
    times = programs.graph_classifier_times(bench, dataset)
    # A warm-up and three turns. The check builds one more matrix.
    assert counts[False] == 4 * programs.NUM_BATCHES + 1
    assert counts[True] == 4 * programs.NUM_BATCHES * ('fast' in times)


def test_link_prediction(bench, monkeypatch):
    x = torch.rand(200, 200).where(torch.rand(200, 200) < 0.05, 0)
    data = Data(x, datasets.skewed_graph(200, 800))
    monkeypatch.setattr(datasets, 'load', lambda *_: data)
    record, = programs.link_prediction(bench)
    assert record['times'].keys() >= {'GCNConv', 'CSR, sparse', 'plain',
                                      'plain, sparse'}


@pytest.mark.skipif(not programs.HAS_SAMPLER,
                    reason='needs pyg-lib or torch-sparse')
def test_hop_counts_are_those_of_the_sample():
    data = Data(edge_index=datasets.skewed_graph(2000, 9000), num_nodes=2000)
    batch = next(iter(NeighborLoader(data, programs.FAN_OUT, batch_size=8)))
    nodes, edges = programs.hop_counts(batch).values()
    for hops in range(1, 4):
        reached = k_hop_subgraph(torch.arange(8), hops - 1,
                                 batch.edge_index)[0]
        assert sum(nodes[:hops]) == len(reached)
        assert sum(edges[:hops]) == (batch.edge_index[1] < len(reached)).sum()
    assert sum(nodes) == batch.num_nodes


@on_pretend_device
def test_a_device_is_measured_and_waited_for(monkeypatch):
    waits = []
    monkeypatch.setattr(torch.accelerator, 'synchronize', waits.append)
    monkeypatch.setattr(timing, 'TURN_SECONDS', 0)
    monkeypatch.setattr(contest, 'GENERATED_SIZE', (30, 100))
    bench = Bench(None, DEVICE, True, ['generated'], threads=[1])
    assert timing.hardware(DEVICE) == DEVICE
    for case in (layers.layer, layers.new_graph, layers.tagconv):
        for record in case(bench):
            assert {'plain'} < record['times'].keys() <= {
                'plain', 'plain, cached', 'cached', 'GCNConv'}
    assert set(waits) == {torch.device(DEVICE)}
