"""Users' whole programs, as PyG's examples have them."""
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from common import datasets, timing, training
from common.cli import UsageError
from common.store import Record
from torch_geometric_tgcn import TaylorConv
from torch_geometric_tgcn.transforms import SparseFeatures

from .contest import Bench


class NodeClassifier(torch.nn.Module):
    """The model of PyG's ``gcn.py``."""
    def __init__(self, conv: type, in_channels: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(in_channels, 16), conv(16, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.dropout(x, 0.5, self.training)
        x = self.conv1(x, edge_index).relu()
        return self.conv2(F.dropout(x, 0.5, self.training), edge_index)


def _epoch(model: NodeClassifier, data: Data) -> timing.Step:
    """A training step and an evaluation, warmed up."""
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

    def epoch() -> float:
        out = model.train()(data.x, data.edge_index)
        training.update(optimizer, out[data.train_mask],
                        data.y[data.train_mask])
        with torch.no_grad():
            guess = model.eval()(data.x, data.edge_index).argmax(dim=-1)
        return float((guess == data.y)[data.val_mask].float().mean())

    epoch()
    return epoch


def node_classifier_epochs(dense: Data) -> dict[str, timing.Step]:
    """Each layer with and without the transform, from the same weights."""
    sizes = dense.num_features, int(dense.y.max()) + 1
    start = NodeClassifier(GCNConv, *sizes).to(dense.x.device).eval()
    wanted, steps = start(dense.x, dense.edge_index), {}
    for suffix, data in (('', dense), (', sparse', SparseFeatures()(dense))):
        for conv in (GCNConv, TaylorConv):
            name = conv.__name__ + suffix
            model = NodeClassifier(conv, *sizes).to(dense.x.device).eval()
            model.load_state_dict(start.state_dict(), strict=False)
            error = model(data.x, data.edge_index) - wanted
            if not error.norm() <= 1e-4 * wanted.norm():
                raise UsageError(f'{name} and GCNConv give different results')
            steps[name] = _epoch(model, data)
    return steps


def sparse_features(bench: Bench, graphs: Sequence[str]) -> Iterator[Record]:
    for name in datasets.PLANETOID:
        data = datasets.load(name, bench.root).clone().to(bench.device)
        yield {'graph': name,
               'times': bench.time(node_classifier_epochs(data))}
