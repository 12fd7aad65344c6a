"""Arithmetic on plain tensors, with no module, graph format or gradient.

:class:`TorchBackend` defines the interface, and the others override parts of
it.
"""
from torch import Tensor

from .. import backend
from .numba import NumbaBackend
from .reference import TorchBackend
from .triton import TritonBackend, can_launch

TORCH, NUMBA, TRITON = TorchBackend(), NumbaBackend(), TritonBackend()


def backend_for(tensor: Tensor) -> TorchBackend:
    if backend.use_fused:
        if tensor.is_cpu and backend.has_fused():
            return NUMBA
        if tensor.is_cuda and can_launch(tensor.device):
            return TRITON
    return TORCH
