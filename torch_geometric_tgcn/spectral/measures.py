"""How rough a signal is, and how far a matrix stretches one."""
import math

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, eigs
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..matrices import RepresentingMatrix, resolve_matrix
from ..matrices.checks import read_graph
from ..matrices.degree import inverse_sqrt, row_sums
from .matrix import GraphMatrix, count_nodes
from .signals import as_channels, shaped_like

DENSE_NODES = 1000


def dirichlet_energy(x: Tensor, edge_index: Adj, edge_weight: OptTensor = None,
                     p: float = 2, *, normalized: bool = False) -> Tensor:
    r"""The discrete :math:`p`-Dirichlet form of each channel:

    .. math::
        \frac{1}{p} \sum_i \Big( \sum_j A_{ij} (x_j - x_i)^2 \Big)^{p / 2}

    At :math:`p = 2`, on an undirected graph, it is :math:`\mathbf{x}^{\top}
    \mathbf{L} \mathbf{x}`. At :math:`p = 1` it is the total variation.

    Args:
        x: A signal of the shape :math:`(N)`, :math:`(N, F)` or
            :math:`(*, N, F)`. The result lacks the dimension :math:`N`.
        edge_index: The graph, in any format that the layers take.
        edge_weight: The weights of the edges, none of them negative.
        p: Any positive number.
        normalized: Divides :math:`x_i` by the root of its degree first, as
            the normalised Laplacian does. A node with no edge adds nothing.
    """
    if not 0 < p < math.inf:
        raise ValueError(f"'p' must be positive and finite (got {p})")
    signal = as_channels(x)
    num_nodes = signal.size(-2)
    edges, weight = read_graph(edge_index, edge_weight, num_nodes,
                               signal.dtype)
    if (weight < 0).any():
        raise ValueError("An energy needs edge weights that are not negative")
    if normalized:
        signal = signal * inverse_sqrt(row_sums(edges, weight,
                                                num_nodes)).unsqueeze(1)

    gaps = signal.index_select(-2, edges[0]) - signal.index_select(
        -2, edges[1])
    local = torch.zeros_like(signal).index_add(
        -2, edges[1], weight.unsqueeze(1) * gaps.square())
    is_flat = local == 0  # The gradient of a root is not finite there.
    powers = local.masked_fill(is_flat, 1).pow(p / 2).masked_fill(is_flat, 0)
    return shaped_like(powers.sum(dim=-2) / p, x)


def spectral_radius(edge_index: Adj, edge_weight: OptTensor = None,
                    num_nodes: int | None = None, *,
                    matrix: str | RepresentingMatrix = 'laplacian') -> float:
    """The largest magnitude of an eigenvalue. The graph may be directed.

    The arguments are those of :class:`FourierBasis`.
    """
    matrix = resolve_matrix(matrix)
    num_nodes = count_nodes(edge_index, num_nodes)
    step = GraphMatrix(matrix, edge_index, edge_weight, num_nodes).step
    if num_nodes == 0:
        return 0.0

    # Entries between strong components leave the spectrum as it is, but make
    # the solvers mistake rounding errors for eigenvalues.
    _, component = connected_components(step, connection='strong')
    entries = step.tocoo()
    entries.data[component[entries.row] != component[entries.col]] = 0
    step = entries.tocsr()

    if step.count_nonzero() == np.count_nonzero(step.diagonal()):
        values = step.diagonal()
    elif num_nodes <= DENSE_NODES:
        values = np.linalg.eigvals(step.toarray())
    else:
        start = np.random.default_rng(0).standard_normal(num_nodes)
        try:
            values = eigs(step, 1, v0=start, ncv=60, tol=1e-9, maxiter=2000,
                          return_eigenvectors=False)
        except ArpackNoConvergence as error:
            raise ValueError(
                "The largest eigenvalues lie too close for the sparse solver,"
                " as on a long cycle. The largest absolute row sum bounds "
                "them") from error
    radius = torch.tensor(np.abs(values).max(), dtype=torch.float64)
    return float(matrix.eigenvalues_from_step(radius))
