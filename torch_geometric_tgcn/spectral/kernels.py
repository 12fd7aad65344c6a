"""Ready kernels: analytic functions of a Laplacian's eigenvalue.

The default arguments suit the normalised Laplacian, whose spectrum lies in
[0, 2], with the smoothest signals at 0.
"""
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..series import Kernel


def heat(time: float = 1.0) -> Kernel:
    r"""Diffusion for a given time: :math:`e^{-t \lambda}`."""
    _check(0 <= time < math.inf, "'time' must be finite and not negative")
    return lambda eigenvalues: torch.exp(-time * eigenvalues)


def pagerank(teleport: float = 0.1) -> Kernel:
    r"""Personalised PageRank: :math:`t / (t + (1 - t) \lambda)`."""
    _check(0 < teleport <= 1, "'teleport' must be above 0 and at most 1")
    return lambda eigenvalues: teleport / (teleport +
                                           (1 - teleport) * eigenvalues)


def low_pass(cutoff: float = 1.0) -> Kernel:
    r"""A bell that halves at the cutoff: :math:`2^{-(\lambda / c)^2}`."""
    return band_pass(0.0, cutoff)


def high_pass(cutoff: float = 1.0) -> Kernel:
    """One minus :func:`low_pass`."""
    low = low_pass(cutoff)
    return lambda eigenvalues: 1 - low(eigenvalues)


def band_pass(center: float = 1.0, width: float = 0.5) -> Kernel:
    r"""A bell that halves at ``width`` from its centre:
    :math:`2^{-((\lambda - c) / w)^2}`.
    """
    _check(0 < width < math.inf, "A width or cutoff must be positive")
    return lambda eigenvalues: torch.exp(
        -math.log(2) * ((eigenvalues - center) / width).square())


def wavelets(scales: Sequence[float] | Tensor = (1.0, 2.0, 4.0)) -> Kernel:
    r"""A bank of spectral graph wavelets, :math:`s \lambda e^{1 - s \lambda}`
    for each scale :math:`s`. Each peaks at :math:`\lambda = 1 / s`.
    """
    values = [float(scale) for scale in scales]
    _check(bool(values) and all(0 < scale < math.inf for scale in values),
           "'scales' must hold positive numbers")

    def bank(eigenvalues: Tensor) -> Tensor:
        scaled = torch.stack([scale * eigenvalues for scale in values])
        return scaled * torch.exp(1 - scaled)

    return bank


def _check(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
