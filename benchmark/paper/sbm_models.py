"""One network around each kind of layer, at about equal size."""
from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from torch_geometric_tgcn import AdaptiveTaylorConv, TaylorConv

LAYERS = 4
PARAMETERS = 10_000
CONVS: dict[str, Callable[[int], torch.nn.Module]] = {
    'GCN': lambda w: nn.GCNConv(w, w, normalize=False),
    'GraphSAGE': lambda w: nn.SAGEConv(w, w),
    'GAT': lambda w: nn.GATConv(w, w // 2, heads=2),
    'GatedGCN': lambda w: nn.ResGatedGraphConv(w, w),
    'GIN': lambda w: nn.GINConv(nn.MLP([w, w, w]), train_eps=True),
    'Type-1': lambda w: TaylorConv(w, w, matrix='random_walk'),
    'Adaptive': lambda w: AdaptiveTaylorConv(w, w, matrix='random_walk'),
    'Adaptive, plain shift': lambda w: AdaptiveTaylorConv(
        w, w, matrix='random_walk', shift_scale=1.0),
    # Not in the paper: a mean hides degrees, and this shows what that costs.
    'Type-1, `adjacency`': lambda w: TaylorConv(w, w, matrix='adjacency'),
}


class Network(torch.nn.Module):
    """An embedding, residual layers with batch normalisation, and an MLP."""
    def __init__(self, model: str, width: int, values: int,
                 classes: int) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(values, width)
        self.convs = torch.nn.ModuleList(
            CONVS[model](width) for _ in range(LAYERS))
        self.norms = torch.nn.ModuleList(
            torch.nn.BatchNorm1d(width) for _ in range(LAYERS))
        self.head = nn.MLP([width, width // 2, classes], norm=None)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.embedding(x)
        if isinstance(self.convs[0], (nn.GCNConv, nn.SAGEConv, nn.GINConv)):
            # These give the same result on a sparse matrix, in far less time.
            weight = None
            if isinstance(self.convs[0], nn.GCNConv):
                edge_index, weight = gcn_norm(edge_index, None, len(x))
            edge_index = to_torch_csr_tensor(edge_index, weight, len(x))
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + norm(conv(x, edge_index)).relu()
        return self.head(x)


def size(network: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def fitting_width(model: str, values: int, classes: int) -> int:
    return min(range(20, 52, 2), key=lambda width: abs(
        size(Network(model, width, values, classes)) - PARAMETERS))
