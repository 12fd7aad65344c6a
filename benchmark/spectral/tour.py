"""The figures of the manual's page on the spectral toolbox."""
from pathlib import Path

import pygsp
import torch
from matplotlib.figure import Figure
from sklearn.neighbors import kneighbors_graph
from torch import Tensor
from torch_geometric.utils import (
    degree,
    from_scipy_sparse_matrix,
    to_undirected,
)

from common import datasets, peers, plots, training
from common.settings import Settings
from common.tables import markdown
from torch_geometric_tgcn import TaylorProp, spectral, train
from torch_geometric_tgcn.nn import Dropout, SparseInputLinear

NOISE = 0.003
HEAT_TIME = 2


def roads() -> Figure:
    graph = pygsp.graphs.Minnesota()
    edge_index, _ = from_scipy_sparse_matrix(graph.W)
    pos = torch.from_numpy(graph.coords)
    basis = spectral.FourierBasis(edge_index, k=31)
    impulse = torch.zeros(graph.N)
    impulse[(pos - torch.tensor([-95.0, 46.0])).norm(dim=1).argmin()] = 1
    wavelet = spectral.chebyshev_filter(impulse, edge_index,
                                        spectral.wavelets([60]), 60)[0]
    signals = {f'Eigenvector {i}, λ = {basis.eigenvalues[i]:.4f}':
               basis.eigenvectors[:, i] for i in (1, 30)}
    figure, panels = plots.panels(3, width=3.8)
    for axes, (title, x) in zip(
            panels, {**signals, 'A wavelet of scale 60': wavelet}.items(),
            strict=True):
        spectral.plot_signal(x, edge_index, pos, ax=axes).set_title(title)
    return figure


def denoising() -> tuple[Figure, str]:
    """The graph comes from the noisy points, as it would in practice."""
    clean = torch.from_numpy(pygsp.graphs.Bunny().coords)
    clean = clean - clean.mean(dim=0)
    noisy = clean + NOISE * torch.randn_like(clean)
    edge_index = to_undirected(
        from_scipy_sparse_matrix(kneighbors_graph(noisy, 10))[0])
    # A smooth signal of the random walk has the eigenvalue 1.
    smooth = spectral.taylor_filter(
        noisy, edge_index, lambda z: spectral.heat(HEAT_TIME)(1 - z), 10,
        matrix='random_walk')

    figure, panels = plots.panels(4, width=2.9, height=2.9)
    basis = spectral.FourierBasis(edge_index, matrix='random_walk')
    clouds = {'noisy': noisy, 'filtered': smooth, 'clean': clean}
    in_slice = (clean[:, 2] - clean[:, 2].median()).abs() < 0.012
    for axes, (title, x) in zip(panels, clouds.items(), strict=False):
        axes.scatter(*x[in_slice, :2].T, s=4, color='black')
        axes.set(title=title, aspect='equal')
        axes.set_axis_off()
        if x is not clean:
            spectral.plot_spectrum(basis, x, label=title, ax=panels[3])
    return figure, markdown(
        ['Points', 'RMS distance from the surface'],
        ([title, f'{_surface_distance(clouds[title], clean):.5f}']
         for title in ('noisy', 'filtered')))


def _surface_distance(points: Tensor, clean: Tensor) -> float:
    """The distance from the tangent plane at the nearest clean point."""
    patches = clean[torch.cdist(clean, clean).topk(8, largest=False).indices]
    normals = torch.linalg.svd(patches - patches.mean(1, True)).Vh[:, -1]
    nearest = torch.cdist(points, clean).argmin(dim=1)
    offsets = ((points - clean[nearest]) * normals[nearest]).sum(dim=1)
    return float(offsets.square().mean().sqrt())


def learned(root: Path, epochs: int) -> Figure:
    figure, panels = plots.panels(3)
    for axes, name in zip(panels, ('Cora', 'Texas'), strict=False):
        for run in range(3):
            _, data = training.prepare(Settings(name, 'type1', 'geom-gcn'),
                                       root, 0, run)
            mlp = torch.nn.Sequential(
                SparseInputLinear(data.x.size(1), 64), torch.nn.ReLU(),
                Dropout(0.5), torch.nn.Linear(64, int(data.y.max()) + 1))
            prop = TaylorProp(4, theta=[1, 0, 0, 0, 0], train_alpha=False)
            train.fit(peers.Peer(prop, Dropout(0.5), mlp), data, epochs=epochs)
            spectral.plot_response(prop, torch.ones_like if run == 2
                                   else None, label=f'split {run}', ax=axes)
        axes.lines[-1].set_label('start')
        axes.legend()
        axes.set_title(f'Learned response on {name}')

    model, _ = training.train_once(Settings('Cora', 'type2', epochs=epochs),
                                   root, 0, 0)
    counts = degree(datasets.load('Cora', root).edge_index[1])
    spectral.plot_shifts(model.convs[1].beta, counts, ax=panels[2])
    panels[2].set_title("Type-2's last layer on Cora")
    return figure
