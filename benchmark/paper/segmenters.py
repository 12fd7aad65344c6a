"""Ways to label the rest of a point cloud from some of its points."""
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.stats.contingency import crosstab
from sklearn.cluster import spectral_clustering
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCN, MLP
from torch_geometric.utils import from_scipy_sparse_matrix, to_undirected

import torch_geometric_tgcn as tgcn

NEIGHBOURS = 20
HIDDEN = 40
DROPOUT = 0.5


def make_task(cloud: Data, seed: int) -> Data:
    """70% of the points have labels, a seventh of those for validation."""
    x = cloud.pos - cloud.pos.mean(dim=0)
    x = x / x.square().mean().sqrt()
    edge_index, _ = from_scipy_sparse_matrix(kneighbors_graph(x, NEIGHBOURS))
    rank = torch.randperm(len(x),
                          generator=torch.Generator().manual_seed(seed))
    share = rank / len(x)
    return Data(x=x, y=cloud.y.unique(return_inverse=True)[1],
                edge_index=to_undirected(edge_index), train_mask=share < 0.6,
                val_mask=(share >= 0.6) & (share < 0.7), test_mask=share
                >= 0.7)


class PointNet(torch.nn.Module):
    """Classifies each point from its own features and the cloud's maximum."""
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.local = MLP([3, 64, 64], plain_last=False)
        self.pooled = MLP([64, 128, 64], norm=None)
        self.head = MLP([128, 64, classes], dropout=0.3)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        local = self.local(x)
        whole = self.pooled(local).amax(dim=0).expand_as(local)
        return self.head(torch.cat([local, whole], dim=1))


def _trained(build: Callable[[Data, int], torch.nn.Module], task: Data,
             epochs: int, **options: object) -> Tensor:
    model = build(task, int(task.y.max()) + 1, **options)
    tgcn.train.fit(model, task, epochs=epochs)
    with torch.no_grad():
        return model(task.x, task.edge_index).argmax(dim=1)


def _taylor(task: Data, classes: int, per_node: bool,
            matrix: str) -> torch.nn.Module:
    options = ({'conv': tgcn.NodeTaylorConv, 'num_nodes': task.num_nodes}
               if per_node else {})
    return tgcn.TaylorGCN(3, HIDDEN, 2, classes, matrix=matrix,
                          dropout=DROPOUT, **options)


def _spectral(task: Data, epochs: int) -> Tensor:
    classes = int(task.y.max()) + 1
    graph = kneighbors_graph(task.x, NEIGHBOURS, mode='distance')
    graph.data = np.exp(-(graph.data / graph.data.mean())**2)
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Graph is not fully connected')
        cluster = spectral_clustering(graph.maximum(graph.T),
                                      n_clusters=classes, random_state=0)
    labelled = ~task.test_mask.numpy()
    counts = crosstab(cluster[labelled], task.y.numpy()[labelled],
                      levels=[range(classes)] * 2).count
    return torch.from_numpy(
        linear_sum_assignment(counts, maximize=True)[1][cluster])


def _vote(task: Data, epochs: int) -> Tensor:
    labelled = ~task.test_mask
    voter = KNeighborsClassifier(3).fit(task.x[labelled].numpy(),
                                        task.y[labelled].numpy())
    return torch.from_numpy(voter.predict(task.x.numpy()))


SEGMENTERS: dict[str, Callable[[Data, int], Tensor]] = {
    'GCN': partial(_trained, lambda _, classes: GCN(
        3, HIDDEN, 2, classes, dropout=DROPOUT, cached=True)),
    **{f'Type-{1 + per_node}, {matrix}': partial(
        _trained, _taylor, per_node=per_node, matrix=matrix)
       for matrix in ('gcn', 'random_walk') for per_node in (False, True)},
    'Spectral clustering': _spectral,
    'PointNet': partial(_trained, lambda _, classes: PointNet(classes)),
    '3-NN vote': _vote,
}
