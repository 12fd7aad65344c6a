import math
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from ..execution import is_eager, require
from .base import RepresentingMatrix
from .gcn import GCNMatrix
from .pagerank_top_k import top_entries

MIN_TELEPORT = 0.005


class PageRankMatrix(RepresentingMatrix):
    r""":math:`\mathbf{P} = t (\mathbf{I} - (1 - t) \mathbf{\hat{A}})^{-1}`,
    named :obj:`"pagerank"`, where :math:`\mathbf{\hat{A}}` is the
    :class:`GCNMatrix`. Edge weights may not be negative.

    Args:
        teleport: The teleport probability :math:`t`, from 0.005 to 1.
        top_k: Keeps the :math:`k` largest entries of each row, and does not
            renormalise them. Finding them takes time in proportion to nodes
            times edges, which may not pass :math:`10^{12}`. With :obj:`None`,
            a layer applies all of :math:`\mathbf{P}` by iteration, to a
            relative error below :math:`10^{-4}`, and the transform raises.
    """
    def __init__(self, teleport: float = 0.1,
                 top_k: int | None = None) -> None:
        super().__init__()
        if not MIN_TELEPORT <= teleport <= 1:
            raise ValueError(f"'teleport' must lie between {MIN_TELEPORT} and "
                             f"1 (got {teleport})")
        if top_k is not None and (not isinstance(top_k, Integral)
                                  or top_k < 1):
            raise ValueError(f"'top_k' must be a positive integer or None "
                             f"(got {top_k!r})")
        self.teleport = float(teleport)
        self.top_k = None if top_k is None else int(top_k)
        self.gcn = GCNMatrix()

    def __setattr__(self, name: str, value: Any) -> None:
        # A layer counts its hops from these when it is given the matrix.
        if name in ('teleport', 'top_k') and name in self.__dict__:
            raise AttributeError(f"'{name}' is fixed. Assign a new "
                                 f"'PageRankMatrix' to the layer's 'matrix'")
        super().__setattr__(name, value)

    @property
    def eigenvalue_range(self) -> tuple[float, float] | None:
        if self.top_k is not None:
            return None
        return self.teleport / (2 - self.teleport), 1.0

    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        if self.top_k is None:
            raise ValueError("The PageRank matrix is dense and cannot be "
                             "written as edges. Set 'top_k', as in "
                             "'PageRankMatrix(top_k=32)'")
        if torch.jit.is_scripting() or not is_eager():
            raise NotImplementedError(
                "PageRank's 'top_k' entries cannot be found in a recorded "
                "program. Apply the matrix as a transform first, and set "
                "'normalize=False'")
        return self._top_k_weights(edge_index, edge_weight, num_nodes)

    @torch.jit.unused
    def _top_k_weights(self, edge_index: Tensor, edge_weight: Tensor,
                       num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        assert self.top_k is not None
        edge_index, value = top_entries(
            *self._normalized(edge_index, edge_weight, num_nodes),
            self.teleport, self.top_k, self._solver_steps)
        return edge_index, value, value.new_zeros(num_nodes)

    def step_weights(self, edge_index: Tensor, edge_weight: Tensor,
                     num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        if self.top_k is not None:
            return self.weights(edge_index, edge_weight, num_nodes)
        return self._normalized(edge_index, edge_weight, num_nodes)

    def iteration(self, symmetric: bool) -> list[tuple[float, float, float]]:
        steps: list[tuple[float, float, float]] = []
        if self.top_k is None:
            steps = self._solver_steps(symmetric)
        return steps

    def eigenvalues_from_step(self, values: Tensor) -> Tensor:
        if self.top_k is not None:
            return values
        return self.teleport / (1 - (1 - self.teleport) * values)

    def _normalized(self, edge_index: Tensor, edge_weight: Tensor,
                    num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        require(edge_weight >= 0,
                "PageRank's iteration may diverge with negative edge weights."
                " Use non-negative weights, or another matrix")
        return self.gcn.weights(edge_index, edge_weight, num_nodes)

    def _solver_steps(self,
                      symmetric: bool) -> list[tuple[float, float, float]]:
        # A hundredth of the promised error: powers of P compound it, and on
        # a directed graph the bound holds in a degree-weighted norm.
        tolerance = 1e-6
        decay = 1 - self.teleport
        steps = [(0.0, 0.0, self.teleport)]
        if decay == 0:
            return steps
        if not symmetric:
            count = math.ceil(math.log(tolerance) / math.log(decay))
            return steps + [(decay, 0.0, self.teleport)] * (count - 1)

        # A real spectrum allows Chebyshev acceleration: 4 times fewer steps.
        # The error is at most 1 / T_n(1 / decay).
        previous, current = 1.0, 1 / decay
        while current * tolerance < 1:
            following = 2 * current / decay - previous
            omega = 2 * current / (decay * following)
            steps.append((omega * decay, 1 - omega, omega * self.teleport))
            previous, current = current, following
        return steps

    def extra_repr(self) -> str:
        options = f'teleport={self.teleport}, top_k={self.top_k}'
        return ', '.join(filter(None, [options, self.gcn.extra_repr()]))
