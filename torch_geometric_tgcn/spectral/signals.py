"""Signals: [N] for one channel, [N, F] for many, or [*, N, F]."""
import torch
from torch import Tensor

from ..signals import check_signal, working_dtype


def as_channels(x: Tensor) -> Tensor:
    """Returns x with a channel dimension, dense, real and in 32 bits or more.

    A complex channel becomes two, as a real matrix acts on each part alone.
    """
    if isinstance(x, Tensor):
        x = x.to_dense().unsqueeze(-1) if x.dim() == 1 else x.to_dense()
        if x.is_complex() and x.dim() > 0:
            x = torch.stack([x.real, x.imag], dim=-1).flatten(-2)
    check_signal(x, node_dim=-2)
    return x.to(working_dtype(x))


def join_parts(out: Tensor, x: Tensor) -> Tensor:
    """Makes the channels complex again, if those of x are."""
    if x.is_complex():
        return torch.complex(out[..., 0::2], out[..., 1::2])
    return out


def shaped_like(out: Tensor, x: Tensor) -> Tensor:
    """Undoes :func:`as_channels`, and returns to the device of x."""
    out = join_parts(out, x)
    return (out.squeeze(-1) if x.dim() == 1 else out).to(x.dtype).to(x.device)
