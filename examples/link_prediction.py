"""Predicts missing edges by the dot product of two nodes' embeddings."""
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import (
    negative_sampling,
    stochastic_blockmodel_graph,
)

from torch_geometric_tgcn import TaylorGCN


def load_graph() -> Data:
    """Put your own graph here. This one has ten communities."""
    chances = 0.002 + 0.3 * torch.eye(10)
    return Data(torch.randn(400, 32),
                stochastic_blockmodel_graph([40] * 10, chances))


def scores(model: TaylorGCN, data: Data, pairs: torch.Tensor) -> torch.Tensor:
    z = model(data.x, data.edge_index)
    return (z[pairs[0]] * z[pairs[1]]).sum(dim=1)


if __name__ == '__main__':
    # Each part's `edge_index` leaves out the test edges.
    train, _, test = RandomLinkSplit(
        num_val=0, num_test=0.1, is_undirected=True, split_labels=True,
        add_negative_train_samples=False)(load_graph())
    model = TaylorGCN(train.num_features, 32, num_layers=2, cached=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    edges = train.pos_edge_label_index
    for _ in range(50):
        others = negative_sampling(train.edge_index, train.num_nodes,
                                   edges.size(1))
        out = scores(model, train, torch.cat([edges, others], dim=1))
        is_edge = (torch.arange(len(out)) < edges.size(1)).float()
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(out, is_edge).backward()
        optimizer.step()

    true = scores(model.eval(), test, test.pos_edge_label_index)
    false = scores(model, test, test.neg_edge_label_index)
    print(f'test ROC AUC {(true[:, None] > false).float().mean():.2f}')
