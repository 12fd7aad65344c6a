"""Compiles a loop on its first use, and runs it on torch's threads."""
import contextlib
import ctypes
import importlib
from array import array
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor
from xxhash import xxh3_64_hexdigest

from ... import threads
from ..csr import HUB_ENTRIES, Csr, Sorted
from .jobs import OPTIONS, Sorting, scratch_layout

if TYPE_CHECKING:
    from ...graph.prepared import PreparedGraph

# Work is counted in entries of 64 bytes, which take about a nanosecond each.
MIN_PART_WORK = 2**13
MAX_PART_ROWS = 2**16  # More would cost a part's sums their digits.
CACHED_BYTES = 2**20  # Features of this size need no fetching ahead.
WORDS = {4: torch.int32, 8: torch.int64}
_ABSENT = (0, 0, 0, 0)


@torch.compiler.disable  # It would free memory that only an address names.
def launch_sweep(graph: 'PreparedGraph | None', x: Tensor, weight: OptTensor,
                 shift: OptTensor, out: OptTensor, add: OptTensor = None,
                 factor: OptTensor = None, bias: OptTensor = None,
                 inputs: OptTensor = None, outer: OptTensor = None,
                 sums: OptTensor = None, other: OptTensor = None,
                 dots: OptTensor = None, total: OptTensor = None) -> None:
    """Packs the fields of a :class:`Sweep` in their order, and runs it."""
    num_rows, width = x.shape
    lines = (width * x.element_size() + 63) // 64
    entries, diagonal, graph_fields = 0, None, _ABSENT
    if graph is not None:
        csr, diagonal = graph.csr, graph.diagonal
        num_rows, entries = graph.shape[0], graph.num_entries
        lookahead = 0 if x.nbytes <= CACHED_BYTES else max(128 // lines, 16)
        graph_fields = (csr.rowptr.data_ptr(), csr.col.data_ptr(),
                        csr.value.data_ptr(), lookahead)
        if shift is None:
            shift, diagonal = diagonal, None
    weight_fields = (_ABSENT if weight is None else
                     (weight.data_ptr(), *weight.stride(), weight.size(1)))

    row_cost = 4 + weight_fields[-1] * (1 if outer is None else 2) // 4
    work = (entries + num_rows * row_cost) * lines
    parts = min(torch.get_num_threads(), work // MIN_PART_WORK) or 1
    parts *= -(-num_rows // (parts * MAX_PART_ROWS))
    step = scratch_layout(width, weight_fields[-1])[-1]
    tensors = [t if t is None else t.contiguous()
               for t in (x, out, diagonal, shift, add, factor, bias, inputs,
                         outer, sums, other, dots, total,
                         x.new_empty(parts * step))]
    job = array('q', [
        *[0 if t is None else t.data_ptr() for t in tensors], *graph_fields,
        *weight_fields, num_rows, width,
        shift is not None and shift.numel() > 1,
        0 if add is None or add.dim() == 1 else width, parts, row_cost, step
    ]).tobytes()
    sweep = task('sweep', x.dtype)
    threads.share(sweep, parts, job)
    if outer is not None or sums is not None or dots is not None:
        sweep(parts, parts + 1, job)


@torch.compiler.disable
def launch_sort(row: Tensor, col: Tensor, value: Tensor,
                num_rows: int) -> Sorted:
    """Sorts entries whose indices fit into int32."""
    count, found = len(value), (ctypes.c_int32 * 4)()
    out = (row.new_empty(num_rows + 1, dtype=torch.int32),
           row.new_empty(count, dtype=torch.int32), value.new_empty(count))
    job = Sorting(  # It reads the low half of an index of 64 bits.
        row.data_ptr(), row.stride(0) * row.element_size() // 4,
        col.data_ptr(), col.stride(0) * col.element_size() // 4,
        value.data_ptr(), value.stride(0), count, num_rows,
        out[0].data_ptr(), out[1].data_ptr(), out[2].data_ptr(),
        ctypes.addressof(found))
    task('sort', WORDS[value.element_size()])(0, 1, array('q', job).tobytes())
    longest, by_row, by_column, is_symmetric = found
    return Sorted(Csr.of(*out, longest > HUB_ENTRIES, kept_order=bool(by_row)),
                  bool(by_column), bool(is_symmetric))


@cache
def task(name: str, dtype: torch.dtype) -> Any:
    """The compiled loop of this name, for a job of values of this dtype."""
    import numba
    from numba.core.registry import cpu_target

    loop = getattr(importlib.import_module('.loops', __package__), name)
    # Another thread may be naming the same loop for another dtype.
    run = FunctionType(loop.__code__, loop.__globals__)
    values = getattr(numba, str(dtype).removeprefix('torch.'))
    signature = numba.void(numba.int64, numba.int64,
                           numba.types.CPointer(values))
    # Numba watches only the loop's own file, and numbers the variants of one
    # name with no lock. So all that shapes the machine code is in the name.
    sources = sorted(Path(__file__).parent.glob('*.py'))
    processor = cpu_target.target_context.codegen().magic_tuple()
    version = xxh3_64_hexdigest(b''.join(map(Path.read_bytes, sources))
                                + f'{numba.__version__} {processor}'.encode())
    function: Any
    for copy in ('a', 'b'):  # The second replaces a damaged first.
        run.__qualname__ = f'{name}_{values}_{version}_{copy}'
        with contextlib.suppress(Exception):
            function = numba.cfunc(signature, cache=True, **OPTIONS)(run)
            break
    else:  # No folder can take the cache.
        function = numba.cfunc(signature, **OPTIONS)(run)
    pointer: Any = threads.Task(function.address)
    pointer.owner = function
    return pointer
