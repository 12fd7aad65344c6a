"""Products on an NVIDIA GPU, by the Triton that comes with torch.

The programs mind no bounds, so they get only what :func:`takes` accepts.
"""
from functools import cache
from math import ceil
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ... import backend
from ...compat import is_captured
from ..csr import Csr
from ..operands import DTYPES, can_read, shapes_fit
from . import flags, launcher
from .lazy import LazyCsr
from .stages import Stage, plan_stages

# A product of fewer multiplications ends before the host has launched the
# next op. The excess adds up, until it would have paid for sorting.
FREE_WORK, SORT_WORK = 2**24, 2**30
# Sorted rows take this many products on cuSPARSE before they get their runs.
EARLY_PRODUCTS = 4
MAX_WIDTH = 2**20  # A grid has fewer than 2**16 tiles of columns.
MAX_COUNT = 2**30  # The programs count entries and rows in 32 bits.
_STAGES: WeakKeyDictionary[Csr, list[Stage]] = WeakKeyDictionary()


def are_used(x: Tensor) -> bool:
    return x.is_cuda and backend.use_fused and can_launch(x.device)


def takes(matrix: Csr, x: Tensor, shift: OptTensor, add: OptTensor,
          factor: OptTensor) -> bool:
    """Whether they are in use, and win on these arguments of :func:`product`.

    It counts the product towards a better form of the matrix.
    """
    if not (are_used(x) and x.dtype in DTYPES and x.dim() == 2):
        return False
    entries, width = _unsorted(matrix), x.size(1)
    if not (can_read(x, x, shift, add, factor,
                     matrix.value if entries is None else entries[2])
            and shapes_fit(matrix.shape, x, shift, add, width)
            and (factor is None or factor.shape in ((), (width, )))
            and width <= MAX_WIDTH
            and max(matrix.num_entries, *matrix.shape) <= MAX_COUNT):
        return False
    must_repeat = torch.are_deterministic_algorithms_enabled()
    if entries is None:
        matrix.pattern.num_products += 1
        return matrix.pattern in _STAGES or (not is_captured(x) and (
            must_repeat or matrix.pattern.num_products > EARLY_PRODUCTS))
    assert isinstance(matrix, LazyCsr)
    matrix.excess_work += max(matrix.num_entries * width - FREE_WORK, 0)
    if must_repeat or matrix.excess_work > SORT_WORK:
        matrix.sort()
        matrix.num_products = EARLY_PRODUCTS
    return True


def product(matrix: Csr, x: Tensor, shift: OptTensor, add: OptTensor,
            factor: OptTensor) -> Tensor:
    """``(matrix + diag(shift)) @ x + factor * add``, of the given parts."""
    num_rows, width = matrix.shape[0], x.size(1)
    x = x.contiguous()
    terms = (matrix.diagonal, shift, add, factor)
    bits, unit = flags.of_terms(*terms), 4 if width % 4 == 0 else 1
    # Narrow tiles take the columns in turn, so that more rows stay in the
    # cache, unless the rows do not start with a line of it.
    columns = 16 if width <= 16 else 32 if width % 32 == 0 else min(
        1 << (width - 1).bit_length(), 128)
    tiles = ceil(width / columns)

    if (entries := _unsorted(matrix)) is not None:
        out, rows = x.new_zeros(num_rows, width), 512 // columns
        count = matrix.num_entries
        launcher.launch(
            'add_entries', (ceil(count / rows) + ceil(num_rows / rows), tiles,
                            1), 4, (*entries, *terms, x, out),
            (count, num_rows, bits, width // unit), (unit, rows, columns))
        return out

    pattern = matrix.pattern
    if (stages := _STAGES.get(pattern)) is None:
        stages = _STAGES[pattern] = plan_stages(pattern.rowptr)
    out, rows, source = x.new_empty(num_rows, width), 128 // columns, x
    for runs, count, num_parts in stages:
        parts = x.new_empty(num_parts, width) if num_parts else out
        launcher.launch(
            'sum_runs', (ceil(count / rows), tiles, 1), 1,
            (runs, matrix.col, matrix.value, *terms, x, source, parts, out),
            (count, bits, width // unit), (unit, rows, columns))
        source, bits = parts, bits | flags.OF_PARTS
    return out


def _unsorted(matrix: Csr) -> tuple[Tensor, Tensor, Tensor] | None:
    return matrix.unsorted if isinstance(matrix, LazyCsr) else None


@cache
def can_launch(device: torch.device) -> bool:
    """Triton may be absent, or lack a C compiler or support for this GPU."""
    if (device.type != 'cuda' or torch.version.cuda is None
            or torch.cuda.get_device_capability(device) < (7, 0)):
        return False
    index = torch.zeros(1, dtype=torch.int32, device=device)
    one = torch.ones(1, 1, dtype=torch.float32, device=device)
    try:
        matrix = LazyCsr(index, index, one[0], one)
        # The second launch takes another way than the first.
        return all(product(matrix, one, None, None, None).item() == 2
                   for _ in range(2))
    except Exception:
        return False
