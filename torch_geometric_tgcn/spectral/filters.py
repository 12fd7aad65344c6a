"""Filters that need no eigenvectors."""
import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from .. import series
from ..graph.operators import Batched, Operator, PageRank, SparseOperator
from ..matrices import (
    RepresentingMatrix,
    is_built_in,
    resolve_matrix,
    sparse_part,
)
from ..matrices.formats import to_edges
from ..matrices.prepare import graph_operator
from ..series import Interval, Kernel
from .inputs import (
    as_channels,
    matrix_with_float64,
    read_in_float64,
    shaped_like,
    with_float64,
)
from .matrix import GraphMatrix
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
    least_error = (PAGERANK_ERROR if sparse_part(graph.matrix)[1] else
                   series.EPSILON)
    series.check_taylor_fit(kernel, theta, center, graph.interval, tol,
                            least_error)
    if not _fits_float32(kernel, theta, center, graph.interval, tol):
        graph.use_float64()

    S, signal, theta = graph.about(center), graph.signal, graph.cast(theta)
    if theta.dim() == 1:
        return shaped_like(S.polynomial(theta, signal), x)

    theta, powers = _term_weights(theta, signal), S.powers(signal, K)
    out = theta[0] * next(powers)
    for coefficient, power in zip(theta[1:], powers, strict=True):
        out.addcmul_(coefficient, power)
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
    S = graph.about((low + high) / 2)
    previous = current = graph.signal
    theta = _term_weights(graph.cast(theta), current)
    out = theta[0] * current
    for k in range(1, K + 1 if high > low else 1):
        following = S.apply(current)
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
        self.P = graph_operator(self.matrix, self.signal, *self.inputs)
        self.interval = self._find_interval()

    def use_float64(self) -> None:
        if self.signal.dtype != torch.float64:
            self.signal = with_float64(self.signal).double()
            self.inputs = read_in_float64(*self.inputs, self.signal.size(-2))
            self.P = graph_operator(matrix_with_float64(self.matrix),
                                    self.signal, *self.inputs)

    def cast(self, theta: Tensor) -> Tensor:
        return theta.to(self.signal.dtype).to(self.signal.device)

    def about(self, center: float) -> Operator:
        return self.P.shifted(self.signal.new_full((), -center))

    def _find_interval(self) -> Interval:
        matrix, num_nodes = self.matrix, self.signal.size(-2)
        _, weight = to_edges(*self.inputs, num_nodes)
        is_signed = weight is not None and bool((weight < 0).any())
        # A subclass may have changed the matrix, and kept the range.
        fixed = (matrix.eigenvalue_range
                 if is_built_in(matrix) and not is_signed else None)
        if fixed and _is_surely_undirected(self.P):
            return fixed

        graph = GraphMatrix(matrix, *self.inputs, num_nodes)
        twin, _ = graph.symmetric_twin()
        if fixed or num_nodes == 0:
            return fixed or (0.0, 0.0)
        low, high = map(graph.eigenvalue_of, spectrum_bounds(twin))
        return float(low), float(high)


def _is_surely_undirected(P: Operator) -> bool:
    while isinstance(P, Batched | PageRank):
        P = P.base
    graph = P.fixed_graph if isinstance(P, SparseOperator) else None
    # A zero degree can erase the edges that make a graph directed.
    return (graph is not None and graph.is_symmetric()
            and bool(graph.csr.value.all()))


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
    return theta.view(*theta.shape, *[1] * signal.dim()).movedim(
        theta.dim() - 1, 0)
