from numbers import Integral

import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..matrices import RepresentingMatrix, resolve_matrix
from ..matrices.formats import to_edges
from ..series import Kernel, evaluate
from .inputs import as_channels, join_parts, shaped_like, widest_dtype
from .matrix import GraphMatrix, count_nodes
from .solvers import lowest_eigenpairs

MAX_FULL_NODES = 10_000
MAX_ENTRIES = 5 * 10**8


class FourierBasis:
    r"""The eigenvectors of a representing matrix on an undirected graph.

    Its methods take signals of the shape :math:`(N)`, :math:`(N, F)` or
    :math:`(*, N, F)`. They keep the dtype, real or complex, and are
    differentiable in the signal.

    Args:
        edge_index: The graph, in any format that the layers take.
        edge_weight: The weights of the edges.
        num_nodes: The number of nodes, if the last ones have no edges. Without
            it, an index may pass twice the number of edges by :math:`10^6` at
            most.
        matrix: The matrix, or its name.
        k: Finds only the :math:`k` smoothest eigenvectors, by a sparse solver.
            They have the lowest eigenvalues if the entries off the diagonal
            are negative, as in a Laplacian, and else the highest. Above 10,000
            nodes it is required, and :math:`N k` may not pass
            :math:`5 \cdot 10^8`.

    Attributes:
        eigenvalues (torch.Tensor): In ascending order, on the graph's device.
            They are float64, or float32 on a device without it, such as MPS.
        eigenvectors (torch.Tensor): Likewise, one in each column. They are
            orthonormal; for :obj:`"random_walk"`, in an inner product that
            weighs each node in proportion to its degree.
    """
    def __init__(self, edge_index: Adj, edge_weight: OptTensor = None,
                 num_nodes: int | None = None, *,
                 matrix: str | RepresentingMatrix = 'laplacian',
                 k: int | None = None) -> None:
        self.matrix = resolve_matrix(matrix)
        num_nodes = count_nodes(edge_index, num_nodes)
        _check_size(num_nodes, k)
        graph = GraphMatrix(self.matrix, edge_index, edge_weight, num_nodes)
        twin, scale = graph.symmetric_twin()

        sign = -1 if sparse.triu(twin, 1).sum() > 0 else 1
        values, vectors = map(torch.from_numpy, lowest_eigenpairs(
            sign * twin, num_nodes if k is None else k))
        values, order = graph.eigenvalue_of(sign * values).sort()
        if num_nodes > 0:  # A root of a rounded zero must not give NaN.
            values[values.abs() <= 1e-13 * abs(twin).max()] = 0

        weight = torch.from_numpy(scale).unsqueeze(1)
        device = to_edges(edge_index, edge_weight, num_nodes)[0].device
        self.eigenvalues, self.eigenvectors, self._inner_weight = (
            tensor.to(widest_dtype(device)).to(device) for tensor in
            (values, vectors[:, order].div_(weight), weight.square()))

    def gft(self, x: Tensor) -> Tensor:
        """The graph Fourier transform: one row for each eigenvalue."""
        return shaped_like(self._analyse(x), x)

    def igft(self, spectrum: Tensor) -> Tensor:
        """The inverse of :meth:`gft`. With ``k``, the two give a projection.
        """
        rows = _rows(spectrum, len(self.eigenvalues), 'eigenvalue')
        return shaped_like(self._synthesise(rows), spectrum)

    def convolve(self, x: Tensor, y: Tensor) -> Tensor:
        """The convolution of Eq. 1. One channel broadcasts against many.

        Unlike a filter, it depends on the arbitrary signs of the eigenvectors.
        """
        out = self.igft(join_parts(self._analyse(x), x) *
                        join_parts(self._analyse(y), y))
        out = out.squeeze(-1) if x.dim() == y.dim() == 1 else out
        return out.to(torch.promote_types(x.dtype, y.dtype))

    def filter(self, x: Tensor, kernel: Kernel) -> Tensor:
        """The exact filter of Eq. 3. A bank adds a leading dimension."""
        spectrum, gains = self._analyse(x), evaluate(kernel, self.eigenvalues)
        if not gains.isfinite().all():
            raise ValueError("The kernel is not finite at an eigenvalue. "
                             "Define its value there with 'torch.where'")
        gains = gains.reshape(*gains.shape[:-1], *[1] * (spectrum.dim() - 2),
                              gains.size(-1), 1)
        return shaped_like(self._synthesise(gains * spectrum), x)

    def _analyse(self, x: Tensor) -> Tensor:
        rows = _rows(x, len(self.eigenvectors), 'node')
        return self.eigenvectors.t() @ (self._inner_weight * rows)

    def _synthesise(self, spectrum: Tensor) -> Tensor:
        return self.eigenvectors @ spectrum.to(self.eigenvectors.dtype)

    def __repr__(self) -> str:
        num_nodes, k = self.eigenvectors.shape
        return f'FourierBasis({num_nodes=}, {k=}, matrix={self.matrix})'


def _rows(x: Tensor, count: int, what: str) -> Tensor:
    x = as_channels(x)
    if x.size(-2) != count:
        raise ValueError(f"Expected {count} rows, one for each {what} (got "
                         f"{x.size(-2)}). If the last nodes have no edges, "
                         f"give the basis 'num_nodes'")
    return x


def _check_size(num_nodes: int, k: int | None) -> None:
    if k is not None and not (isinstance(k, Integral) and 1 <= k <= num_nodes):
        raise ValueError(f"'k' must be an integer from 1 to the {num_nodes} "
                         f"nodes (got {k!r})")
    if num_nodes > MAX_FULL_NODES and (k is None or 4 * k > num_nodes
                                       or k * num_nodes > MAX_ENTRIES):
        raise ValueError(
            f"A full basis is limited to {MAX_FULL_NODES} nodes (got "
            f"{num_nodes}). Set 'k' to at most "
            f"{min(num_nodes // 4, MAX_ENTRIES // num_nodes)} for the "
            f"smoothest eigenvectors, or use 'chebyshev_filter' or "
            f"'taylor_filter', which need none")
