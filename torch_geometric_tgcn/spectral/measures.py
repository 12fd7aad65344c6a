"""How rough a signal is, and how far a matrix stretches one."""
import math

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..matrices import RepresentingMatrix, resolve_matrix
from ..matrices.degree import inverse_sqrt, row_sums
from .inputs import as_channels, read_in_float64, with_float64
from .matrix import GraphMatrix, count_nodes
from .radius import directed_radius, symmetric_radius


def dirichlet_energy(x: Tensor, edge_index: Adj, edge_weight: OptTensor = None,
                     p: float = 2, *, normalized: bool = False) -> Tensor:
    r"""The discrete :math:`p`-Dirichlet form of each channel:

    .. math::
        \frac{1}{p} \sum_i \Big( \sum_j A_{ij} |x_j - x_i|^2 \Big)^{p / 2}

    At :math:`p = 2`, on an undirected graph, it is :math:`\mathbf{x}^{*}
    \mathbf{L} \mathbf{x}`. At :math:`p = 1` it is the total variation.

    Args:
        x: A signal of the shape :math:`(N)`, :math:`(N, F)` or
            :math:`(*, N, F)`. The result is real, and lacks the dimension
            :math:`N`.
        edge_index: The graph, in any format that the layers take.
        edge_weight: The weights of the edges, none of them negative.
        p: Any positive number.
        normalized: Divides :math:`x_i` by the root of its degree first, as
            the normalised Laplacian does. A node with no edge adds nothing.
    """
    if not 0 < p < math.inf:
        raise ValueError(f"'p' must be positive and finite (got {p})")
    # In float32, a hub's sum would lose its last terms.
    signal = with_float64(as_channels(x)).double()
    num_nodes = signal.size(-2)
    edges, weight = read_in_float64(edge_index, edge_weight, num_nodes)
    if (weight < 0).any():
        raise ValueError("An energy needs edge weights that are not negative")
    if normalized:
        signal = signal * inverse_sqrt(row_sums(edges, weight,
                                                num_nodes)).unsqueeze(1)

    gaps = signal.index_select(-2, edges[0]) - signal.index_select(
        -2, edges[1])
    local = torch.zeros_like(signal).index_add(
        -2, edges[1], weight.unsqueeze(1) * gaps.square())
    if x.is_complex():
        local = local[..., 0::2] + local[..., 1::2]
    is_flat = local == 0  # The gradient of a root is not finite there.
    powers = local.masked_fill(is_flat, 1).pow(p / 2).masked_fill(is_flat, 0)
    energy = (powers.sum(dim=-2) / p).to(x.dtype.to_real()).to(x.device)
    return energy.squeeze(-1) if x.dim() == 1 else energy


def spectral_radius(edge_index: Adj, edge_weight: OptTensor = None,
                    num_nodes: int | None = None, *,
                    matrix: str | RepresentingMatrix = 'laplacian') -> float:
    """The largest magnitude of an eigenvalue. The graph may be directed.

    The arguments are those of :class:`FourierBasis`.
    """
    matrix = resolve_matrix(matrix)
    num_nodes = count_nodes(edge_index, num_nodes)
    graph = GraphMatrix(matrix, edge_index, edge_weight, num_nodes)
    if num_nodes == 0:
        return 0.0
    try:
        twin, _ = graph.symmetric_twin()
    except ValueError:
        twin = None
    radius = (directed_radius(graph.step)
              if twin is None else symmetric_radius(twin))
    return float(graph.eigenvalue_of(radius))
