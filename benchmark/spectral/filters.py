"""The Taylor and Chebyshev filters' errors, and their times beside PyGSP."""
import math
from collections.abc import Callable
from functools import partial

import pygsp
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.utils import (
    from_scipy_sparse_matrix,
    to_scipy_sparse_matrix,
)

from common import datasets, plots, timing
from common.tables import markdown
from torch_geometric_tgcn import spectral

EXPANSIONS = {'Taylor': spectral.taylor_filter,
              'Chebyshev': spectral.chebyshev_filter}
KERNELS = {
    'heat(1)': spectral.heat(1),
    'heat(10)': spectral.heat(10),
    'band_pass(1, 0.25)': spectral.band_pass(1, 0.25),
    'pagerank(0.1)': spectral.pagerank(0.1),
}
TIMED_KERNEL = spectral.heat(3)
TIMED_ERROR = 1e-4
CHANNELS = 64


def relative_error(out: Tensor, wanted: Tensor) -> float:
    return float((out - wanted).norm() / wanted.norm())


def error_figure(graph: pygsp.graphs.Graph, orders: range) -> Figure:
    edge_index, _ = from_scipy_sparse_matrix(graph.W)
    basis = spectral.FourierBasis(edge_index, matrix='normalized_laplacian')
    x = torch.randn(graph.N, dtype=torch.float64)
    figure, panels = plots.panels(len(KERNELS), width=2.9, sharey=True)
    for axes, (title, kernel) in zip(panels, KERNELS.items(), strict=True):
        wanted = basis.filter(x, kernel)
        for name, expand in EXPANSIONS.items():
            axes.semilogy(orders, [
                relative_error(expand(x, edge_index, kernel, K, tol=math.inf),
                               wanted) for K in orders], '.-', label=name)
        axes.set(title=title, xlabel='order K', ylim=(1e-16, 1e4))
    panels[0].set_ylabel('relative error')
    panels[0].legend()
    return figure


def race(num_nodes: int, turns: int) -> list[dict]:
    """Times each filter at the lowest order that meets the error."""
    edge_index = datasets.skewed_graph(num_nodes, 12 * num_nodes)
    graph = pygsp.graphs.Graph(to_scipy_sparse_matrix(edge_index).tocsr(),
                               lap_type='normalized')
    graph.estimate_lmax()
    theirs = pygsp.filters.Filter(
        graph, lambda values: TIMED_KERNEL(torch.as_tensor(values)).numpy())
    x = torch.randn(graph.N, CHANNELS, dtype=torch.float64)

    def by_pygsp(signal: Tensor, K: int) -> Tensor:
        return torch.from_numpy(theirs.filter(signal.numpy(), order=K))

    def by_us(expand: Callable, signal: Tensor, K: int) -> Tensor:
        return expand(signal, edge_index, TIMED_KERNEL, K, tol=1e3)

    filters = {
        'PyGSP, float64': (by_pygsp, x),
        **{
            f'{name}, {dtype}': (partial(by_us, expand),
                                 x.to(getattr(torch, dtype)))
            for dtype in ('float64', 'float32')
            for name, expand in EXPANSIONS.items()
        }
    }
    wanted = by_pygsp(x[:, :2], 40)
    rows, steps = [], {}
    for name, (run, signal) in filters.items():
        errors = ((K, relative_error(run(signal[:, :2], K), wanted))
                  for K in range(4, 40))
        K, error = next(pair for pair in errors if pair[1] <= TIMED_ERROR)
        rows.append({'filter': name, 'K': K, 'error': error})
        steps[name] = partial(run, signal, K)
    times = timing.take_turns(steps, turns, seconds=2)
    return [{**row, **times[row['filter']]} for row in rows]


def table(rows: list[dict]) -> str:
    return markdown(
        ['Filter', 'K', 'Relative error', 'Time (ms)', 'PyGSP / this'],
        ([row['filter'], row['K'], f"{row['error']:.1e}", f"{row['ms']:.0f}",
          f"{rows[0]['ms'] / row['ms']:.1f}"] for row in rows))
