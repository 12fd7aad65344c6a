import sys

import pytest
import torch
from torch_geometric.data import Data

from torch_geometric_tgcn import NodeClassifier, threads
from torch_geometric_tgcn.predict import trainer


def test_the_count_of_threads_comes_back_after_an_error():
    torch.set_num_threads(2)
    try:
        with pytest.raises(KeyError):
            threads.run_alone({}.pop, 'missing')
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.skipif(sys.platform != 'linux', reason="needs OpenMP's symbols")
@pytest.mark.parametrize('num_nodes, wanted', [(40, 1), (40_000, 2)])
def test_the_predictor_trains_a_small_graph_on_one_thread(num_nodes, wanted,
                                                          monkeypatch):
    counts = set()

    def run(self, run=trainer.Trainer.run):
        counts.add(torch.get_num_threads())
        run(self)

    monkeypatch.setattr(trainer.Trainer, 'run', run)
    data = Data(x=torch.rand(num_nodes, 3), y=torch.arange(num_nodes) % 2,
                edge_index=torch.randint(num_nodes, (2, num_nodes)))
    torch.set_num_threads(2)
    try:
        NodeClassifier(budget=0.01).fit(data)
        assert (counts, torch.get_num_threads()) == ({wanted}, 2)
    finally:
        torch.set_num_threads(1)
