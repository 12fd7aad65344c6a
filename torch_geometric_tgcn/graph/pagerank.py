"""Solves z = (1 - t) M z + t x, for an M with its spectrum in the unit disc.
"""
import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..backends import backend_for
from .prepared import PreparedGraph


def solver_steps(teleport: float,
                 is_symmetric: bool) -> list[tuple[float, float, float]]:
    """From ``z = t x``, each triple sets ``z = a M z + b previous + c x``."""
    # A hundredth of the promised error: powers of P compound it, and on a
    # directed graph the bound holds in a degree-weighted norm.
    tolerance = 1e-6
    decay = 1 - teleport
    steps: list[tuple[float, float, float]] = []
    if decay == 0:
        return steps
    if not is_symmetric:
        count = math.ceil(math.log(tolerance) / math.log(decay))
        return [(decay, 0.0, teleport)] * (count - 1)

    # A real spectrum allows Chebyshev acceleration: 4 times fewer steps. The
    # error is at most 1 / T_n(1 / decay).
    previous, current = 1.0, 1 / decay
    while current * tolerance < 1:
        following = 2 * current / decay - previous
        omega = 2 * current / (decay * following)
        steps.append((omega * decay, 1 - omega, omega * teleport))
        previous, current = current, following
    return steps


def iterate(product: Callable[[Tensor], Tensor], x: Tensor, teleport: float,
            is_symmetric: bool = False) -> Tensor:
    """``product`` returns ``M @ z`` in new memory."""
    z, previous = teleport * x, torch.zeros_like(x)
    for a, b, c in solver_steps(teleport, is_symmetric):
        following = product(z).mul_(a).add_(x, alpha=c)
        if b != 0:
            following.add_(previous, alpha=b)
        previous, z = z, following
    return z


def solve(graph: PreparedGraph, x: Tensor, shift: Tensor | None,
          teleport: float) -> Tensor:
    # The iteration compounds the rounding of each sum by 1 / t.
    spmm = backend_for(x).spmm
    return iterate(lambda z: spmm(graph, z, shift, precise=True),
                   x.contiguous(), teleport, graph.is_symmetric())
