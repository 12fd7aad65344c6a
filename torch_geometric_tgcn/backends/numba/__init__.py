"""The backend of the extra ``fast``, which takes each tile of rows through
several steps at once.

The loops mind no bounds, so they get only what :func:`supports` accepts.
"""
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ...compat import is_transforming
from ..csr import Sorted, index_dtype
from ..memory import DTYPES, can_read, new_matrix, shapes_fit
from ..reference import Needs, TorchBackend
from .launcher import WORDS, launch_sort, launch_sweep

if TYPE_CHECKING:
    from ...graph.prepared import PreparedGraph

# torch is faster with more weights than these: with AVX2 its tiles are better,
# and each of our threads first copies the weights.
MAX_WEIGHTS = (2**19 if torch.backends.cpu.get_cpu_capability() == 'AVX512'
               else 2**15)
FEW_WEIGHTS, MIN_THREAD_ROWS = 2**13, 256
MIN_PANEL_ROW_BYTES = 128  # A narrower row takes nearly as long.
# A panel's size if its rows allow, and that beyond which no cache holds it.
PANEL_BYTES, MAX_PANEL_BYTES = 3 * 2**20, 2**23


class NumbaBackend(TorchBackend):
    def sort(self, row: Tensor, col: Tensor, value: Tensor,
             shape: tuple[int, int]) -> Sorted:
        if (index_dtype(*shape, len(value)) is torch.int32 and value.is_cpu
                and value.element_size() in WORDS
                and row.dtype in WORDS.values()
                and row.shape == col.shape == value.shape
                and can_read(row, row, col) and can_read(value, value)):
            return launch_sort(row, col, value, shape[0])
        return super().sort(row, col, value, shape)

    def speeds_up_linear(self, x: Tensor, weight: Tensor) -> bool:
        return (_is_faster(x.size(0), *weight.shape)
                or super().speeds_up_linear(x, weight))

    def linear(self, x: Tensor, weight: Tensor,
               bias: OptTensor = None) -> Tensor:
        if not supports(None, x, transpose := weight.t(), None, bias):
            return super().linear(x, weight, bias)
        out = new_matrix(x, x.size(0), weight.size(0))
        launch_sweep(None, x, transpose, None, out, bias=bias)
        return out

    def spmm(self, graph: 'PreparedGraph', x: Tensor, shift: OptTensor = None,
             add: OptTensor = None, factor: OptTensor = None,
             precise: bool = False) -> Tensor:
        if not supports(graph, x, None, shift, add, factor):
            return super().spmm(graph, x, shift, add, factor, precise)
        out = new_matrix(x, graph.shape[0], x.size(1))
        launch_sweep(graph, x, None, shift, out, add, factor)
        return out

    def fuses_layer(self, graph: 'PreparedGraph', x: Tensor, weight: Tensor,
                    shift: OptTensor, bias: OptTensor) -> bool:
        out_channels, in_channels = weight.shape
        return ((in_channels >= out_channels
                 and _is_faster(x.size(0), out_channels, in_channels))
                or super().fuses_layer(graph, x, weight, shift, bias))

    def layer(self, graph: 'PreparedGraph | None', x: Tensor,
              weight: OptTensor, shift: OptTensor, add: OptTensor,
              needs_weighted: bool) -> tuple[Tensor, OptTensor]:
        # A sweep applies the weights last, so x should be the narrower side.
        if (needs_weighted or graph is None or weight is None
                or weight.size(1) > weight.size(0)
                or not supports(graph, x, transpose := weight.t(), shift,
                                add)):
            return super().layer(graph, x, weight, shift, add, needs_weighted)
        out = new_matrix(x, graph.shape[0], weight.size(0))
        launch_sweep(graph, x, transpose, shift, out, bias=add)
        return out, None

    def layer_backward(self, graph: 'PreparedGraph | None', grad: Tensor,
                       x: Tensor, weight: OptTensor, shift: Tensor,
                       weighted: OptTensor,
                       needs: Needs) -> tuple[OptTensor, ...]:
        if not (needs.x or needs.weight):
            graph = weight = None
        transpose = None if graph is None else graph.t()
        if not (_supports_backward(transpose, grad, weight, shift, weighted)
                and (weight is None or x is None or
                     (x.shape == (grad.size(0), weight.size(1))
                      and can_read(grad, x)))):
            return super().layer_backward(graph, grad, x, weight, shift,
                                          weighted, needs)
        num_rows, width = grad.shape
        in_channels = width if weight is None else weight.size(1)
        grad_x = new_matrix(grad, num_rows, in_channels) if needs.x else None
        grad_weight = (grad.new_empty(width, in_channels) if needs.weight else
                       None)
        grad_shift = grad.new_empty(shift.shape) if needs.shift else None
        grad_bias = grad.new_empty(width) if needs.bias else None
        # One sweep gives all four. `Sweep` says what each of its fields sums.
        launch_sweep(transpose, grad, weight, shift, grad_x, inputs=x,
                     outer=grad_weight, other=weighted, dots=grad_shift,
                     sums=grad_bias)
        return grad_x, grad_weight, grad_shift, grad_bias

    @torch.compiler.disable
    def polynomial(self, graph: 'PreparedGraph', shift: Tensor, theta: Tensor,
                   x: Tensor) -> Tensor:
        """Each power reads and writes up to four dense matrices. Where they
        leave the cache, that takes longer than the product. So one panel of
        columns at a time goes through all powers, in two buffers.
        """
        if not _supports_polynomial(graph, shift, theta, x, None):
            return super().polynomial(graph, shift, theta, x)
        *factors, last = theta.unbind(0)
        outs = []
        for term in map(Tensor.contiguous, _panels(x)):
            out, spare = torch.mul(last, term, out=_like(term)), _like(term)
            for factor in reversed(factors):
                launch_sweep(graph, out, None, shift, spare, term, factor)
                out, spare = spare, out
            outs.append(out)
        return _cat(outs, x)

    @torch.compiler.disable
    def polynomial_backward(self, graph: 'PreparedGraph', shift: Tensor,
                            theta: Tensor, grad: Tensor, x: OptTensor,
                            needs_x: bool) -> tuple[OptTensor, OptTensor]:
        if not _supports_polynomial(graph.t(), shift, theta, grad, x):
            return super().polynomial_backward(graph, shift, theta, grad, x,
                                               needs_x)
        if x is None:
            return self.polynomial(graph.t(), shift, theta, grad), None
        factors, totals, dots = theta.unbind(0), [], []
        for power, other in zip(_panels(grad), _panels(x), strict=True):
            power, other = power.contiguous(), other.contiguous()
            buffers, total = (_like(power), _like(power)), None
            if needs_x:
                totals.append(total := _like(power).zero_())
            dots.append(theta.new_empty(len(factors)))
            for k, dot in enumerate(dots[-1].unbind(0)):
                out = buffers[k % 2]
                launch_sweep(graph.t() if k + 1 < len(factors) else None,
                             power, None, shift, out, factor=factors[k],
                             other=other, dots=dot, total=total)
                power = out
        return _cat(totals, x) if needs_x else None, sum(dots[1:], dots[0])


def supports(graph: 'PreparedGraph | None', x: Tensor, weight: OptTensor,
             shift: OptTensor = None, add: OptTensor = None,
             factor: OptTensor = None) -> bool:
    """Whether a sweep can give ``S @ x @ weight + factor * add``, and wins."""
    csr = None if graph is None else graph.csr
    if not (x.is_cpu and x.dtype in DTYPES and x.dim() == 2
            and can_read(x, x, weight, shift, add, factor, csr and csr.value)
            and (csr is None or csr.col.dtype is torch.int32)):
        return False
    num_rows, width = x.shape
    shape = (num_rows, num_rows) if graph is None else graph.shape
    if weight is None:
        return (shapes_fit(shape, x, shift, add, width)
                and (factor is None or factor.dim() == 0))
    in_channels, out_channels = weight.shape
    return (in_channels == width and factor is None
            and shapes_fit(shape, x, shift, add, out_channels)
            and (add is None or add.dim() == 1)
            and _is_faster(shape[0], out_channels, in_channels))


def _is_faster(num_rows: int, out_channels: int, in_channels: int) -> bool:
    """Whether a sweep's dense product is faster than torch's."""
    size = out_channels * in_channels
    return out_channels > 1 and (size <= FEW_WEIGHTS or (
        size <= MAX_WEIGHTS
        and num_rows >= MIN_THREAD_ROWS * torch.get_num_threads()))


def _supports_backward(graph: 'PreparedGraph | None', grad: Tensor,
                       weight: OptTensor, shift: OptTensor,
                       other: OptTensor) -> bool:
    return (supports(graph, grad, weight, shift) and not is_transforming()
            and (other is None
                 or (other.shape == grad.shape and can_read(grad, other))))


def _supports_polynomial(graph: 'PreparedGraph', shift: Tensor, theta: Tensor,
                         x: Tensor, other: OptTensor) -> bool:
    return (theta.dim() == 1 and shift.numel() == 1 and can_read(x, theta)
            and _supports_backward(graph, x, None, shift, other))


def _panels(x: Tensor) -> tuple[Tensor, ...]:
    row_bytes = MIN_PANEL_ROW_BYTES
    while 2 * row_bytes * len(x) <= PANEL_BYTES:
        row_bytes *= 2
    width = row_bytes // x.element_size()
    if row_bytes * len(x) > MAX_PANEL_BYTES or x.size(1) < 2 * width:
        return (x, )
    return x.split(width, dim=1)


def _like(x: Tensor) -> Tensor:
    return new_matrix(x, *x.shape)


def _cat(panels: list[Tensor], like: Tensor) -> Tensor:
    return (panels[0] if len(panels) == 1 else
            torch.cat(panels, dim=1, out=_like(like)))
