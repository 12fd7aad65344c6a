from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from ... import series
from ...matrices import LaplacianMatrix, RepresentingMatrix, resolve_matrix
from .base import TaylorLayer
from .formula import check_order
from .shift import empty_filter, real_values


class LastWidth:
    """The width of the last call, for a layer that takes any.

    GraphMask asks each layer for one. Unlike a property, it can be assigned.
    """
    def __get__(self, layer: TaylorLayer | None, owner: type) -> Any:
        return self if layer is None else layer._last_width


class TaylorProp(TaylorLayer):
    r"""The general filter (Eq. 17 and 31), with no feature weights:

    .. math::
        \mathbf{X}' = \sum_{k=0}^{K} \theta_k
        (\mathbf{P} + \alpha \mathbf{I})^k \mathbf{X}

    Beside free :math:`\theta_k`, :math:`\alpha` adds no new filter. It only
    reparametrises them, which changes how they train.

    Args:
        K: The highest power.
        theta: The initial coefficients, of the shape :math:`(K + 1)`, or
            :math:`(K + 1, F)` for a filter on each channel. The default is
            the filter of :class:`~torch_geometric.nn.conv.APPNP` with the
            teleport probability 0.1.
        train_theta: If :obj:`False`, the coefficients stay fixed.
        num_nodes: If given, a :math:`\beta` for each node takes the place of
            :math:`\alpha`.
        alpha: The initial :math:`\alpha`.
        train_alpha: If :obj:`False`, :math:`\alpha` stays fixed.
        beta: The initial :math:`\beta`: one value, or :obj:`num_nodes`.
        train_beta: If :obj:`False`, :math:`\beta` stays fixed.
        **kwargs: The options of :class:`TaylorLayer`.

    Shapes:
        - **input:** as for :class:`TaylorConv`, and with :obj:`num_nodes`,
          :obj:`n_id` as for :class:`NodeTaylorConv`
        - **output:** features :math:`(*, N, F)`
    """
    full_precision: tuple[str, ...] = ('theta', )
    in_channels = out_channels = LastWidth()

    theta: Tensor

    def __init__(
        self,
        K: int,
        *,
        theta: Tensor | Sequence[float] | None = None,
        train_theta: bool = True,
        num_nodes: int | None = None,
        alpha: float = 0.0,
        train_alpha: bool = True,
        beta: float | Tensor = 0.0,
        train_beta: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(K, **kwargs)
        self.K = self.order
        self.num_nodes = num_nodes

        if num_nodes is None:
            if torch.as_tensor(beta, device='cpu').any() or not train_beta:
                raise ValueError("'beta' and 'train_beta' would be ignored. "
                                 "Set 'num_nodes' for a per-node shift")
            self.register_shift('alpha', alpha, train_alpha)
        else:
            if alpha != 0 or not train_alpha:
                raise ValueError("'alpha' and 'train_alpha' would be ignored "
                                 "beside 'num_nodes'. Use 'beta' and "
                                 "'train_beta'")
            self.register_shift('beta', beta, train_beta, num_nodes)

        start = real_values(
            'theta', pagerank_theta(self.K, 0.1) if theta is None else theta)
        check_order(start, self.K)
        self._initial_theta = start.tolist()
        self.register_theta(empty_filter(start.shape), train_theta)
        self.reset_parameters()

    def register_theta(self, memory: Tensor, train: bool) -> None:
        if train:
            self.theta = Parameter(memory)
        else:
            self.register_buffer('theta', memory)

    @classmethod
    def from_kernel(cls, kernel: series.Kernel, K: int, *,
                    matrix: str | RepresentingMatrix = 'normalized_laplacian',
                    center: float | None = None,
                    interval: series.Interval | None = None, tol: float = 1e-2,
                    **kwargs: Any) -> 'TaylorProp':
        """Returns a learnable layer that starts at a kernel's Taylor series.

        It raises where the series misses the kernel, as
        :func:`~torch_geometric_tgcn.spectral.taylor_filter` does.

        Args:
            kernel: A function of the matrix's eigenvalues.
            K: The highest power.
            matrix: The matrix, or its name.
            center: The point of the expansion, so that ``alpha = -center``.
                The default is the middle of :obj:`interval`.
            interval: Where the series has to fit. The default is the matrix's
                fixed range, or 0 to twice :obj:`center` for
                :obj:`"laplacian"`. Other matrices require it.
            tol: The largest miss, as a share of the kernel's magnitude.
            **kwargs: Further arguments of the layer.
        """
        matrix = resolve_matrix(matrix)
        interval = interval or matrix.eigenvalue_range
        if center is None:
            if interval is None:
                raise ValueError(f"The matrix {matrix!r} has no fixed range "
                                 f"of eigenvalues. Set 'center' or 'interval'")
            center = sum(interval) / 2
        center = float(center)
        if interval is None:
            if center <= 0 or not isinstance(matrix, LaplacianMatrix):
                raise ValueError(
                    f"The fit cannot be checked, as 'center={center:g}' does "
                    f"not tell where the eigenvalues of {matrix} lie. Set "
                    f"'interval', for example from 'spectral_radius'")
            interval = (0, 2 * center)

        theta = series.taylor_coefficients(kernel, K, center)
        dtype = empty_filter([0]).dtype
        series.check_taylor_fit(kernel, theta.to(dtype).double(), center,
                                interval, tol, torch.finfo(dtype).eps)
        shift = 'alpha' if kwargs.get('num_nodes') is None else 'beta'
        options: dict[str, Any] = {shift: -center}
        return cls(K, theta=theta.movedim(-1, 0), matrix=matrix, **options,
                   **kwargs)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_theta()

    @torch.no_grad()
    def reset_theta(self) -> None:
        self.theta.copy_(self.theta.new_tensor(self._initial_theta))

    def coefficients(self) -> Tensor:
        # DDP overwrites a buffer, which a backward pass may still need.
        return self.theta if self.theta.requires_grad else self.theta.clone()

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None,
                n_id: OptTensor = None) -> Tensor:
        if n_id is not None and not self._per_node:
            raise ValueError("'n_id' selects from a per-node beta, which this "
                             "layer lacks. Drop it, or set 'num_nodes'")
        P = self.operator(x, edge_index, edge_weight)
        return self.convolve(P.shifted(self.shift(x, n_id)), x)


def pagerank_theta(K: int, teleport: float) -> Tensor:
    """The coefficients of ``APPNP``."""
    stay = 1 - teleport
    return torch.tensor([teleport * stay**k for k in range(K)] + [stay**K],
                        dtype=torch.float64, device='cpu')
