"""Learns a negative gain on a graph whose neighbours differ in class."""
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomNodeSplit
from torch_geometric.utils import stochastic_blockmodel_graph

from torch_geometric_tgcn import TaylorConv, spectral, train

if __name__ == '__main__':
    y = torch.arange(600) // 300
    edge_index = stochastic_blockmodel_graph([300, 300],
                                             [[0.002, 0.01], [0.01, 0.002]])
    data = RandomNodeSplit(num_val=0.2, num_test=0.2)(Data(
        x=torch.randn(600, 2) + y.unsqueeze(1), y=y, edge_index=edge_index))

    model = TaylorConv(2, 2, matrix='random_walk', shift_scale=1.0)
    history = train.fit(model, data, lr=0.05)
    rough, smooth = spectral.frequency_response(model, torch.tensor([-1., 1.]))
    print(f'accuracy {history.test_score:.2f}, alpha {model.alpha:.2f}')
    print(f'gain on rough signals {rough:.2f}, on smooth ones {smooth:.2f}')
