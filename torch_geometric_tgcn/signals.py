"""The shapes and dtypes of node features."""
from collections.abc import Callable

import torch
from torch import Tensor

from .compat import in_script, nothing


@in_script(nothing)
def check_signal(x: Tensor, node_dim: int) -> None:
    if isinstance(x, (tuple, list)):
        raise ValueError(
            "Got a pair of feature tensors, but bipartite graphs are not "
            "supported: a shift needs one set of nodes. Use a layer such as "
            "'SAGEConv' or 'GraphConv' on these edges")
    if not isinstance(x, Tensor):
        raise TypeError(f"'x' must be a dense or sparse 'torch.Tensor' (got "
                        f"'{type(x).__name__}'). Convert it first")
    if not (x.is_floating_point() or x.is_complex()):
        raise ValueError(f"'x' must hold floating-point features (got "
                         f"{x.dtype}). Call '.float()' on it")
    if not -x.dim() <= node_dim < x.dim() - 1 or node_dim == -1:
        raise ValueError(
            f"'x' needs nodes in dimension {node_dim} and features in a later"
            f" one (got the shape {list(x.shape)}). Call '.unsqueeze(-1)' on "
            f"a single feature")


def has_sparse_layout(x: Tensor) -> bool:
    return x.layout != torch.strided


def working_dtype(x: Tensor) -> torch.dtype:
    """The dtype of weights and sums: 16 bits cannot count a hub's edges."""
    is_double = x.dtype in (torch.float64, torch.complex128)
    return torch.float64 if is_double else torch.float32


def widen(x: Tensor) -> Tensor:
    """Returns x as an operator takes it: dense, and in at least 32 bits."""
    if has_sparse_layout(x):
        x = x.to_dense()
    return x.float() if x.element_size() < 4 else x


def precisely(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """Converts a tensor, but keeps it real and in at least 32 bits."""
    dtype = working_dtype(out := convert(tensor))
    return out if out.dtype == dtype else tensor.to(out.device, dtype)


def along_nodes(values: Tensor, x: Tensor, node_dim: int) -> Tensor:
    """Reshapes one value for each node, or edge, to broadcast against x."""
    trailing = x.dim() - 1 - node_dim if node_dim >= 0 else -1 - node_dim
    for _ in range(trailing):
        values = torch.unsqueeze(values, -1)
    return values
