"""Checks of the shift's values, and the choice of some nodes' values."""
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ...compat import require, unless_traced
from ...signals import working_dtype


def empty_filter(shape: Sequence[int]) -> Tensor:
    """Memory for a shift or for coefficients."""
    return torch.empty(shape, dtype=working_dtype(torch.empty(0)))


def checked_scale(scale: float | Tensor) -> Tensor:
    """A number on the CPU, which multiplies a tensor on any device."""
    if isinstance(scale, Tensor):  # `functional_call` swaps in its own.
        return scale
    if not 0 < scale < math.inf:
        raise ValueError(f"'shift_scale' must be positive and finite (got "
                         f"{scale}). To fix the shift, set 'train_alpha' or "
                         f"'train_beta' to False")
    return torch.tensor(scale, dtype=empty_filter(()).dtype, device='cpu')


def real_values(name: str, value: Any) -> Tensor:
    """Returns them finite, in float64 and on the CPU."""
    if torch.as_tensor(value, device='cpu').is_complex():
        raise ValueError(f"'{name}' must be real")
    values = torch.as_tensor(value, dtype=torch.float64, device='cpu').detach()
    if not values.isfinite().all():
        raise ValueError(f"'{name}' must be finite")
    return values


def checked_shift(name: str, value: Any, count: int) -> Tensor:
    shift = real_values(name, value).squeeze()
    if shift.shape not in ((), (count, )):
        allowed = f' or {count}, one for each node' if count != 1 else ''
        raise ValueError(f"'{name}' has the shape {list(shift.shape)}. Pass "
                         f"one value{allowed}")
    return shift


def select_nodes(beta: Tensor, num_rows: int, n_id: OptTensor) -> Tensor:
    _check_rows(beta, num_rows, n_id)
    if n_id is None:
        return beta
    require((n_id >= 0) & (n_id < beta.size(0)),
            "'n_id' holds an id that beta has no value for. Ids run from 0 "
            "to 'num_nodes' - 1")
    return beta.index_select(0, n_id)


@unless_traced
def _check_rows(beta: Tensor, num_rows: int, n_id: OptTensor) -> None:
    if n_id is None:
        if beta.size(0) != num_rows:
            raise ValueError(
                f"beta holds {beta.size(0)} values ('num_nodes'), but 'x' has"
                f" {num_rows} nodes. Pass 'n_id' for a subgraph, or use "
                f"'AdaptiveTaylorConv' on other graphs")
    elif (n_id.dim() != 1 or n_id.size(0) != num_rows
          or (n_id.dtype != torch.int64 and n_id.dtype != torch.int32)):
        raise ValueError(f"'n_id' must hold one integer id for each of the "
                         f"{num_rows} nodes of 'x'")


def scaled(scale: Tensor, raw: Tensor) -> Tensor:
    """``scale * raw``, for one number on the CPU."""
    # With CUDA graphs, torch 2.11 crashes if a CPU scalar is saved for the
    # backward pass.
    if torch.compiler.is_compiling() and raw.is_cuda:
        scale = scale.to(raw.device)
    return scale * raw
