"""Launches a program. On a small graph, that takes longer than the kernel."""
from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..csr import MAX_RUN

# These bits tell a program which terms exist, and what they vary by.
TERMS = (1, 2, 4, 8, 16, 32, 64)
(DIAGONAL, SHIFT, SHIFT_BY_ROW, ADD, ADD_BY_ROW, FACTOR,
 FACTOR_BY_COLUMN) = TERMS
OF_PARTS, NEEDS_X = 128, 256
_COMPILED: dict[Hashable, Any] = {}


def launch(name: str, grid: tuple[int, int, int], num_warps: int,
           tensors: Sequence[OptTensor], counts: Sequence[int],
           constants: tuple[int, ...]) -> None:
    """The arguments come in that order. Indices and counts have 32 bits.

    The last tensor is an output. It stands in for absent ones, which the flags
    keep the program from touching.
    """
    out: Any = tensors[-1]
    if (device := out.get_device()) != torch.cuda.current_device():
        with torch.cuda.device(device):
            return launch(name, grid, num_warps, tensors, counts, constants)
    given = [out if t is None else t.contiguous() for t in tensors]
    addresses = [tensor.data_ptr() for tensor in given]
    # This is all that Triton compiles for, and its own look-up is slower.
    key = (name, device, out.dtype, constants,
           *[address % 16 == 0 for address in addresses])
    if (compiled := _COMPILED.get(key)) is not None:
        compiled[grid](*addresses, *counts, *constants)
    else:
        programs = import_module('.programs', __package__)
        _COMPILED[key] = getattr(programs, name)[grid](
            *given, *counts, *constants, num_warps=num_warps)


def term_flags(diagonal: OptTensor, shift: OptTensor, add: OptTensor = None,
               factor: OptTensor = None) -> int:
    flags = 0 if diagonal is None else DIAGONAL
    if shift is not None:
        flags |= SHIFT | SHIFT_BY_ROW * (shift.dim() == 2)
    if add is not None:
        flags |= ADD | ADD_BY_ROW * (add.dim() == 2)
    if factor is not None:
        flags |= FACTOR | FACTOR_BY_COLUMN * (factor.dim() == 1)
    return flags


class Stage(NamedTuple):
    """Each run is a start, a length and the place of its sum.

    That is a row of the output, or for ``-1 - i`` the i-th of the parts, which
    the next stage sums. Runs of like length lie together, the longest first.
    """
    runs: Tensor
    count: int  # type: ignore[assignment]
    num_parts: int


def plan_stages(rowptr: Tensor) -> list[Stage]:
    """Cuts compressed rows into runs, so that no row keeps a GPU waiting."""
    stages, lengths = [], rowptr.diff().long()
    rows = torch.arange(len(lengths), device=rowptr.device)
    while len(rows) > 0:
        counts = (lengths - 1).clamp(min=0) // MAX_RUN + 1
        owner = torch.repeat_interleave(counts)
        before = MAX_RUN * (torch.arange(len(owner), device=owner.device) -
                            (counts.cumsum(0) - counts)[owner])
        length = (lengths[owner] - before).clamp(max=MAX_RUN)
        is_part = counts[owner] > 1
        runs = torch.stack([length.cumsum(0) - length, length,
                            torch.where(is_part, -is_part.cumsum(0),
                                        rows[owner])], dim=1)
        long = (counts > 1).nonzero()[:, 0]
        stages.append(Stage(
            runs[length.argsort(descending=True, stable=True)].to(
                rowptr.dtype), len(runs), len(runs) - len(rows) + len(long)))
        rows, lengths = rows[long], counts[long]
    return stages
