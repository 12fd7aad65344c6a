"""Trains a model of two `TaylorConv` layers with a plain loop."""
import torch
from torch_geometric.datasets import KarateClub

from torch_geometric_tgcn import TaylorConv


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = TaylorConv(34, 16, cached=True)
        self.conv2 = TaylorConv(16, 4, cached=True)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        return self.conv2(self.conv1(x, edges).relu(), edges)


if __name__ == '__main__':
    data, model = KarateClub()[0], Net()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        torch.nn.functional.cross_entropy(logits[data.train_mask],
                                          data.y[data.train_mask]).backward()
        optimizer.step()

    hits = (logits.argmax(dim=1) == data.y)[~data.train_mask]
    print(f'accuracy {hits.float().mean():.2f}, alpha {model.conv1.alpha:.2f}')
