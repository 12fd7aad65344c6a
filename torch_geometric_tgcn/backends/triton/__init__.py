"""The backend of an NVIDIA GPU, in the Triton that comes with torch.

The programs mind no bounds, so each method first checks what it gives them.
"""
from functools import cache
from math import ceil, gcd
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ...compat import is_captured
from ..csr import Coo, Csr
from ..memory import DTYPES, can_read, shapes_fit
from ..reference import Needs, TorchBackend
from . import launcher
from .launcher import plan_stages, term_flags

if TYPE_CHECKING:
    from ...graph.prepared import PreparedGraph

# A product of fewer multiplications ends before the host has launched the
# next op. The excess adds up, until it would have paid for sorting.
FREE_WORK, SORT_WORK = 2**24, 2**30
# Sorted rows take this many products on cuSPARSE before they get their runs.
EARLY_PRODUCTS = 4
MAX_WIDTH = 2**20  # A grid has fewer than 2**16 tiles of columns.
MAX_COUNT = 2**30  # The programs count entries and rows in 32 bits.
# A layer in one launch weighs each message, so it suits small graphs only.
# Inference has a quarter of this, as it saves fewer launches.
MAX_LAYER_WORK = 2**29
LAYER_ROWS, LAYER_DEPTH = 64, 32


class TritonBackend(TorchBackend):
    def spmm(self, graph: 'PreparedGraph', x: Tensor, shift: OptTensor = None,
             add: OptTensor = None, factor: OptTensor = None,
             precise: bool = False) -> Tensor:
        if _supports(graph, x, shift, add, factor):
            terms = (graph.diagonal, shift, add, factor)
            _improve_layout(graph, x)
            if not graph.is_sorted:
                return _add_entries(graph.coo, x.contiguous(), terms)
            if graph.csr.plans.triton_stages is not None:
                return _sum_runs(graph.csr, x.contiguous(), terms)
        return super().spmm(graph, x, shift, add, factor, precise)

    def fuses_layer(self, graph: 'PreparedGraph', x: Tensor, weight: Tensor,
                    shift: OptTensor, bias: OptTensor) -> bool:
        width, depth = weight.shape
        work = (max(graph.num_entries + x.size(0), 2**10) *
                max(depth, LAYER_DEPTH) * max(width, 16))
        return (graph.has_coo and graph.is_cached and x.dtype is torch.float32
                and work * (1 if torch.is_grad_enabled() else 4)
                <= MAX_LAYER_WORK
                and can_read(x, x, weight, shift, bias, graph.diagonal)
                and shapes_fit(graph.shape, x, shift, bias, width)
                and not torch.are_deterministic_algorithms_enabled())

    def layer(self, graph: 'PreparedGraph | None', x: Tensor,
              weight: OptTensor, shift: OptTensor, add: OptTensor,
              needs_weighted: bool) -> tuple[Tensor, OptTensor]:
        # A graph comes with a weight only if `fuses_layer` has checked both.
        if graph is None or weight is None:
            return super().layer(graph, x, weight, shift, add, needs_weighted)
        out = x.new_zeros(x.size(0), weight.size(0))
        _launch_layer('layer', graph, (shift, weight, add, x, out), weight,
                      term_flags(graph.diagonal, shift, add), 1)
        return out, None

    def layer_backward(self, graph: 'PreparedGraph | None', grad: Tensor,
                       x: Tensor, weight: OptTensor, shift: Tensor,
                       weighted: OptTensor,
                       needs: Needs) -> tuple[OptTensor, ...]:
        if graph is None or weight is None or not can_read(x, grad):
            return super().layer_backward(graph, grad, x, weight, shift,
                                          weighted, needs)
        grad_x = x.new_zeros(x.shape) if needs.x else None
        sizes = (weight.numel(), weight.size(0),
                 1 if shift is None else shift.numel())
        grad_weight, grad_bias, grad_shift = x.new_zeros(
            sum(sizes)).split_with_sizes(sizes)
        _launch_layer(
            'layer_gradients', graph, (shift, weight, x, grad, grad_x,
                                       grad_bias, grad_shift, grad_weight),
            weight, term_flags(graph.diagonal, shift)
            | launcher.NEEDS_X * needs.x, ceil(x.size(1) / LAYER_DEPTH))
        # As views, they could not be changed in place.
        return (grad_x, grad_weight.view(weight.shape).detach(),
                grad_shift.view(shift.shape).detach() if needs.shift else None,
                grad_bias.detach() if needs.bias else None)


def _supports(graph: 'PreparedGraph', x: Tensor, shift: OptTensor,
              add: OptTensor, factor: OptTensor) -> bool:
    if not (graph.is_cached and x.dtype in DTYPES and x.dim() == 2):
        return False
    entries, width = graph.csr if graph.is_sorted else graph.coo, x.size(1)
    return (can_read(x, x, shift, add, factor, entries.value)
            and shapes_fit(graph.shape, x, shift, add, width)
            and (factor is None or factor.shape in ((), (width, )))
            and width <= MAX_WIDTH
            and max(graph.num_entries, *graph.shape) <= MAX_COUNT)


def _improve_layout(graph: 'PreparedGraph', x: Tensor) -> None:
    """Sorts the graph and plans its runs, once its products repay that."""
    if is_captured(x):  # Both read values back.
        return
    if graph.is_sorted:
        (plans := graph.csr.plans).num_products += 1
        is_due = graph.is_static or plans.num_products > EARLY_PRODUCTS
    else:
        graph.excess_work += max(graph.num_entries * x.size(1) - FREE_WORK, 0)
        is_due = graph.excess_work > (0 if graph.is_static else SORT_WORK)
    if is_due or torch.are_deterministic_algorithms_enabled():
        csr = graph.compress().csr
        if csr.plans.triton_stages is None:
            csr.plans.triton_stages = plan_stages(csr.rowptr)


def _tiling(width: int) -> tuple[int, int]:
    """The values in one load, and the columns in one tile."""
    # Narrow tiles take the columns in turn, so that more rows stay in the
    # cache, unless the rows do not start with a line of it.
    columns = 16 if width <= 16 else 32 if width % 32 == 0 else min(
        1 << (width - 1).bit_length(), 128)
    return 4 if width % 4 == 0 else 1, columns


def _add_entries(coo: Coo, x: Tensor, terms: tuple[OptTensor, ...]) -> Tensor:
    (num_rows, width), count = x.shape, len(coo.col)
    unit, columns = _tiling(width)
    out, rows = x.new_zeros(num_rows, width), 512 // columns
    launcher.launch(
        'add_entries', (ceil(count / rows) + ceil(num_rows / rows),
                        ceil(width / columns), 1), 4,
        (*coo[:3], *terms, x, out),
        (count, num_rows, term_flags(*terms), width // unit),
        (unit, rows, columns))
    return out


def _sum_runs(csr: Csr, x: Tensor, terms: tuple[OptTensor, ...]) -> Tensor:
    width, flags, source = x.size(1), term_flags(*terms), x
    unit, columns = _tiling(width)
    out, rows = x.new_empty(len(csr.rowptr) - 1, width), 128 // columns
    for runs, count, num_parts in csr.plans.triton_stages or ():
        parts = x.new_empty(num_parts, width) if num_parts else out
        launcher.launch(
            'sum_runs', (ceil(count / rows), ceil(width / columns), 1), 1,
            (runs, csr.col, csr.value, *terms, x, source, parts, out),
            (count, flags, width // unit), (unit, rows, columns))
        source, flags = parts, flags | launcher.OF_PARTS
    return out


def _launch_layer(name: str, graph: 'PreparedGraph',
                  tensors: tuple[OptTensor, ...], weight: Tensor, flags: int,
                  inner_tiles: int) -> None:
    count, num_rows = graph.num_entries, graph.shape[0]
    width, depth = weight.shape
    unit = 4 if gcd(width, depth, 4) == 4 else 1
    columns = 16 if width <= 16 else 64
    launcher.launch(
        name, (ceil(count / LAYER_ROWS) + ceil(num_rows / LAYER_ROWS),
               ceil(width / columns), inner_tiles), 4,
        (*graph.coo[:3], graph.diagonal, *tensors),
        (count, num_rows, flags, depth // unit, width // unit),
        (unit, LAYER_ROWS, LAYER_DEPTH, columns))


@cache
def can_launch(device: torch.device) -> bool:
    """Triton may be absent, or lack a C compiler or support for this GPU."""
    if (device.type != 'cuda' or torch.version.cuda is None
            or torch.cuda.get_device_capability(device) < (7, 0)):
        return False
    index = torch.zeros(1, dtype=torch.int32, device=device)
    one = torch.ones(1, 1, dtype=torch.float32, device=device)
    try:
        # The second launch takes another way than the first.
        return all(_add_entries(Coo(index, index, one[0]), one,
                                (one, None, None, None)).item() == 2
                   for _ in range(2))
    except Exception:
        return False
