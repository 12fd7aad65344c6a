"""Filters that need no eigenvectors."""
import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from .. import series
from ..matrices import RepresentingMatrix, is_built_in, resolve_matrix
from ..matrices.formats import to_edges
from ..propagation import Propagation
from ..propagation.operators import constant_matrix
from ..series import Interval, Kernel
from .matrix import GraphMatrix
from .precision import matrix_with_float64, read_in_float64, with_float64
from .signals import as_channels, shaped_like
from .solvers import spectrum_bounds

PAGERANK_ERROR = 1e-6


def taylor_filter(x: Tensor, edge_index: Adj, kernel: Kernel, K: int, *,
                  center: float | None = None,
                  matrix: str | RepresentingMatrix = 'normalized_laplacian',
                  edge_weight: OptTensor = None, tol: float = 1e-2) -> Tensor:
    r"""Filters a signal by the kernel's Taylor series (Eq. 17):

    .. math::
        \sum_{k=0}^{K} \theta_k (\mathbf{P} - c \mathbf{I})^k \mathbf{x}

    It is differentiable in the signal, and not in the kernel: to learn one,
    use ``TaylorProp.from_kernel``. Where the terms would cancel beyond
    float32's precision, it sums them in float64: on the CPU, if the device
    has none.

    Args:
        x: A real or complex signal of the shape :math:`(N)`, :math:`(N, F)` or
            :math:`(*, N, F)`.
        edge_index: An undirected graph, in any format that the layers take.
        kernel: A function of the eigenvalues. A bank of :math:`S` kernels
            shares the :math:`K` products, and adds a leading dimension.
        K: The highest power.
        center: The point :math:`c`. The default is the middle of the
            spectrum's interval: the matrix's fixed range if it has one, and
            else that of its eigenvalues on this graph.
        matrix: The matrix, or its name.
        edge_weight: The weights of the edges.
        tol: Raises if the series misses the kernel anywhere on that interval
            by more than this share of the kernel's largest magnitude there.
    """
    graph = _Graph(matrix, x, edge_index, edge_weight)
    center = sum(graph.interval) / 2 if center is None else float(center)
    theta = series.taylor_coefficients(kernel, K, center)
    least_error = (PAGERANK_ERROR if graph.matrix.iteration(False) else
                   series.EPSILON)
    series.check_taylor_fit(kernel, theta, center, graph.interval, tol,
                            least_error)
    if not _fits_float32(kernel, theta, center, graph.interval, tol):
        graph.use_float64()

    signal, theta = graph.signal, graph.cast(theta)
    if theta.dim() == 1:
        return shaped_like(graph.power_series(center, theta), x)

    theta = _term_weights(theta, signal)
    out = theta[0] * signal
    for coefficient in theta[1:]:
        signal = graph.hop(signal, center)
        out.addcmul_(coefficient, signal)
    return shaped_like(out, x)


def chebyshev_filter(x: Tensor, edge_index: Adj, kernel: Kernel, K: int, *,
                     matrix: str | RepresentingMatrix = 'normalized_laplacian',
                     edge_weight: OptTensor = None,
                     tol: float = 1e-2) -> Tensor:
    """Filters a signal by the kernel's Chebyshev series (Eq. 4 and 27).

    It takes the arguments of :func:`taylor_filter`, but for :obj:`center`.
    The kernel only has to be continuous, and is called on real tensors.
    """
    graph = _Graph(matrix, x, edge_index, edge_weight)
    theta = series.chebyshev_coefficients(kernel, K, graph.interval)
    series.check_chebyshev_fit(kernel, theta, graph.interval, tol)
    if tol < 10 * (K + 1) * torch.finfo(torch.float32).eps:
        graph.use_float64()

    low, high = graph.interval
    previous = current = graph.signal
    theta = _term_weights(graph.cast(theta), current)
    out = theta[0] * current
    for k in range(1, K + 1 if high > low else 1):
        following = graph.hop(current, (low + high) / 2)
        if k == 1:
            following.mul_(2 / (high - low))
        else:
            following.mul_(4 / (high - low)).sub_(previous)
        previous, current = current, following
        out.addcmul_(theta[k], current)
    return shaped_like(out, x)


class _Graph:
    """P on an undirected graph, and an interval that holds its spectrum."""
    def __init__(self, matrix: str | RepresentingMatrix, x: Tensor, graph: Adj,
                 edge_weight: OptTensor) -> None:
        self.matrix = resolve_matrix(matrix)
        self.signal, self.inputs = as_channels(x), (graph, edge_weight)
        self._build(self.matrix)
        self.interval = self._find_interval(self.matrix)

    def use_float64(self) -> None:
        if self.signal.dtype != torch.float64:
            self.signal = with_float64(self.signal).double()
            self.inputs = read_in_float64(*self.inputs, self.signal.size(-2))
            self._build(matrix_with_float64(self.matrix))

    def cast(self, theta: Tensor) -> Tensor:
        return theta.to(self.signal.dtype).to(self.signal.device)

    def hop(self, x: Tensor, center: float) -> Tensor:
        return self.route.hop(self.P, x, x.new_full((), -center))

    def power_series(self, center: float, theta: Tensor) -> Tensor:
        shift = self.signal.new_full((), -center)
        return self.route.power_series(self.P, self.signal, shift, theta)

    def _build(self, matrix: RepresentingMatrix) -> None:
        self.route = Propagation(matrix)
        self.P = self.route.operator(self.signal, *self.inputs)

    def _find_interval(self, matrix: RepresentingMatrix) -> Interval:
        num_nodes = self.signal.size(-2)
        _, weight = to_edges(*self.inputs, num_nodes)
        is_signed = weight is not None and bool((weight < 0).any())
        # A subclass may have changed the matrix, and kept the range.
        fixed = (matrix.eigenvalue_range
                 if is_built_in(matrix) and not is_signed else None)
        built = constant_matrix(self.P)
        # A zero degree can erase the edges that make a graph directed.
        if (fixed and built is not None and built.is_symmetric()
                and built.value.all()):
            return fixed

        twin, _ = GraphMatrix(matrix, *self.inputs, num_nodes).symmetric_twin()
        if fixed or num_nodes == 0:
            return fixed or (0.0, 0.0)
        low, high = matrix.eigenvalues_from_step(
            torch.from_numpy(np.array(spectrum_bounds(twin)))).tolist()
        return low, high


def _fits_float32(kernel: Kernel, theta: Tensor, center: float,
                  interval: Interval, tol: float) -> bool:
    ends = torch.linspace(*interval, 101, dtype=torch.float64, device='cpu')
    size = series.evaluate(kernel, ends).abs().amax(dim=-1)
    rounding = torch.finfo(torch.float32).eps * series.term_bound(
        theta, center, interval)
    reach = (ends - center).abs().max()
    # The powers and their coefficients must also stay in float32's range.
    return bool((rounding <= min(tol, 1e-2) / 100 * size).all()
                and 1e-20 < reach**(theta.size(-1) - 1) < 1e20)


def _term_weights(theta: Tensor, signal: Tensor) -> Tensor:
    """One entry for each order, which broadcasts a bank against the signal."""
    theta = theta.movedim(-1, 0)
    if theta.dim() == 1:
        return theta
    return theta.reshape(*theta.shape, *[1] * signal.dim())
