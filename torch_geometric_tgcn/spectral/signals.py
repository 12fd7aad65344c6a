"""Signals: [N] for one channel, [N, F] for many, or [*, N, F]."""
from torch import Tensor

from ..matrices.formats import working_dtype
from ..propagation.signals import check_signal


def as_channels(x: Tensor) -> Tensor:
    """Returns x with a channel dimension, dense and in at least 32 bits."""
    if isinstance(x, Tensor) and x.dim() == 1:
        x = x.unsqueeze(-1)
    check_signal(x, node_dim=-2)
    return x.to_dense().to(working_dtype(x))


def shaped_like(out: Tensor, x: Tensor) -> Tensor:
    """Undoes :func:`as_channels`."""
    return (out.squeeze(-1) if x.dim() == 1 else out).to(x.dtype)
