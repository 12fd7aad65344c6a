"""Tells how torch is running the current call."""
import torch
from torch import Tensor


def is_transforming() -> bool:
    """Whether :mod:`torch.func` or forward-mode autograd is at work."""
    return (torch._C._are_functorch_transforms_active()
            or torch.autograd.forward_ad._current_level >= 0)


@torch.jit.unused
def is_eager() -> bool:
    """Whether the call runs on real values, and nothing records it."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing()
                or is_transforming() or torch._C._len_torch_dispatch_stack())


def is_compiled() -> bool:
    """Whether :func:`torch.compile` records a call that may use our ops."""
    # In torch 2.8, `is_exporting()` is also true under `torch.compile`.
    return (torch.compiler.is_compiling()
            and not torch.compiler._is_exporting_flag
            and not is_transforming())


@torch.jit.unused
def may_hold_any(mask: Tensor) -> bool:
    """False only where the values can be read, and none is true."""
    return not is_eager() or mask.is_meta or bool(mask.any())


def require(condition: Tensor, message: str) -> None:
    """Raises unless ``condition`` is true throughout.

    A traced, scripted or exported program carries no such check.
    """
    if not torch.jit.is_scripting():
        if is_compiled():
            torch._assert_async(condition.all(), message)
        elif is_eager() and not condition.is_meta and not condition.all():
            raise ValueError(message)
