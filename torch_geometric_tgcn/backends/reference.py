"""The backend in torch's own ops, which runs on every device."""
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.index import index2ptr
from torch_geometric.typing import OptTensor

from .. import compat
from . import memory
from .csr import (
    HUB_ENTRIES,
    Csr,
    Sorted,
    csr_tensor,
    for_long_sums,
    index_dtype,
)

if TYPE_CHECKING:
    from ..graph.prepared import PreparedGraph

# Up to this many outputs, a layer's time goes to Python and not to its sums.
FEW_OUTPUTS = 2**16
BLOCK_BYTES = 2**22
# torch sorts by counting only from this length, and NumPy any 16-bit values.
MIN_TORCH_SORT = 2**15
# CUDA's kernels for these two count in 32 bits, the first 32 for each entry.
MAX_SDDMM_ENTRIES, MAX_DOT = 2**25, 2**30
ONEDNN_MIN_ROWS, ONEDNN_MIN_WIDTH = 8192, 32
# oneDNN generates and keeps code for each shape, so it sees only 32 of them.
ROW_QUANTUM, BLOCK_ROWS = 1024, 32 * 1024
HAS_ONEDNN_AVX512 = (torch.backends.mkldnn.is_available()
                     and torch.backends.cpu.get_cpu_capability() == 'AVX512')


class Needs(NamedTuple):
    """Which inputs of a layer need a gradient."""
    x: bool
    weight: bool
    shift: bool
    bias: bool


class TorchBackend:
    """The interface of all backends, and their reference.

    ``S`` stands for ``graph + diag(shift)``, where the shift is one number or
    has the shape [N, 1]. A part that is ``None`` is left out. Features are
    dense, of the shape [N, F], and each result is in new memory.
    """
    def sort(self, row: Tensor, col: Tensor, value: Tensor,
             shape: tuple[int, int]) -> Sorted:
        """Compresses the entries. On a CPU, this sort is stable."""
        sort = _sort_on_cpu if row.is_cpu else _sort_on_device
        return sort(row, col, value, shape, index_dtype(*shape, len(value)))

    def speeds_up_linear(self, x: Tensor, weight: Tensor) -> bool:
        """Whether :meth:`linear` is faster than torch's own function."""
        return x.size(0) >= ONEDNN_MIN_ROWS and suits_onednn(x, weight)

    def linear(self, x: Tensor, weight: Tensor,
               bias: OptTensor = None) -> Tensor:
        """Returns ``x @ weight.T + bias``."""
        if (x.size(0) >= ONEDNN_MIN_ROWS and suits_onednn(x, weight)
                and compat.is_plain(x) and torch.backends.mkldnn.enabled):
            return _onednn_linear(x, weight, bias)
        return torch.nn.functional.linear(x, weight, bias)

    def spmm(self, graph: 'PreparedGraph', x: Tensor, shift: OptTensor = None,
             add: OptTensor = None, factor: OptTensor = None,
             precise: bool = False) -> Tensor:
        """Returns ``S @ x + factor * add``.

        A hub's sum keeps its digits. With ``precise``, so does every row's,
        which may take one more pass.
        """
        if x.requires_grad:  # `embedding_bag` would prepare a backward pass.
            x = x.detach()
        if graph.diagonal is not None:
            shift = graph.diagonal if shift is None else graph.diagonal + shift
        if not graph.is_sorted:
            return _unsorted_spmm(graph, x, shift, add, factor, precise)
        csr, x = graph.csr, x.contiguous()
        if (graph.shape[0] * x.size(1) * x.element_size() >= memory.LARGE_BYTES
                and x.is_cpu and compat.is_plain(x)):
            return _large_spmm(csr, x, shift, add, factor, precise)
        out = _csr_product(csr, x, precise)
        if shift is not None:
            out.addcmul_(shift, x)
        return add_into(out, add, factor)

    def sddmm(self, pattern: 'PreparedGraph', left: Tensor,
              right: Tensor) -> Tensor:
        """Returns ``left[i] @ right[j]`` for each entry [i, j], in the order
        in which the entries were given."""
        if pattern.num_entries == 0 or left.size(1) == 0:
            return left.new_zeros(pattern.num_entries)
        if not pattern.is_sorted:
            return _joined([
                torch.bmm(left.index_select(0, block.row).unsqueeze(1),
                          right.index_select(0, block.col).unsqueeze(2))
                for block in pattern.coo.blocks(left.size(1))]).view(-1)
        csr, left, right = pattern.csr, left.contiguous(), right.contiguous()
        dots = _joined([
            compat.bag_dots(left, right, col, csr.rowptr[:-1], row, 0)
            for row, col in zip(csr.row().split(MAX_SDDMM_ENTRIES),
                                csr.col.split(MAX_SDDMM_ENTRIES),
                                strict=True)])
        if csr.kept_order:
            return dots
        return torch.zeros_like(dots).scatter_(0, csr.value, dots)

    def fuses_layer(self, graph: 'PreparedGraph', x: Tensor, weight: Tensor,
                    shift: OptTensor, bias: OptTensor) -> bool:
        """Whether :meth:`layer` with all of these beats two separate steps.

        Those can run the sparse product at the narrower width, and their
        backward pass holds one matrix fewer.
        """
        out_channels, in_channels = weight.shape
        return x.is_cpu and (x.size(0) * out_channels <= FEW_OUTPUTS or (
            in_channels >= out_channels and not torch.is_grad_enabled()))

    def layer(self, graph: 'PreparedGraph | None', x: Tensor,
              weight: OptTensor, shift: OptTensor, add: OptTensor,
              needs_weighted: bool) -> tuple[Tensor, OptTensor]:
        """Returns ``S @ weighted + add``, and ``weighted = x @ weight.T`` if
        the backward pass needs it."""
        if graph is None:
            assert weight is not None
            return self.linear(x, weight, add), None
        if (weight is not None and weight.size(1) <= weight.size(0)
                and not needs_weighted):
            return self.linear(self.spmm(graph, x, shift), weight, add), None
        weighted = x if weight is None else self.linear(x, weight)
        return (self.spmm(graph, weighted, shift, add),
                weighted if needs_weighted else None)

    def layer_backward(self, graph: 'PreparedGraph | None', grad: Tensor,
                       x: Tensor, weight: OptTensor, shift: Tensor,
                       weighted: OptTensor,
                       needs: Needs) -> tuple[OptTensor, ...]:
        """The gradients of x, the weight, the shift and the bias."""
        grad_x = grad_weight = grad_shift = None
        grad_bias = grad.sum(0) if needs.bias else None
        if needs.shift:
            if weighted is None:
                assert weight is not None
                weighted = self.linear(x, weight)
            grad_shift = shift_gradient(shift, grad, weighted)
        if graph is not None and (needs.x or needs.weight):
            grad = self.spmm(graph.t(), grad, shift)
        if needs.x:
            grad_x = grad if weight is None else self.linear(grad, weight.t())
        if needs.weight:
            grad_weight = grad.t() @ x
        return grad_x, grad_weight, grad_shift, grad_bias

    def polynomial(self, graph: 'PreparedGraph', shift: Tensor, theta: Tensor,
                   x: Tensor) -> Tensor:
        """Returns the sum of ``theta[k] * S^k @ x``, by Horner's rule."""
        *factors, last = theta.unbind(0)
        x = x.contiguous()
        out = last * x
        for factor in reversed(factors):
            out = self.spmm(graph, out, shift, x, factor)
        return out

    def polynomial_backward(self, graph: 'PreparedGraph', shift: Tensor,
                            theta: Tensor, grad: Tensor, x: OptTensor,
                            needs_x: bool) -> tuple[OptTensor, OptTensor]:
        """The gradient of x, and that of theta if ``x`` is given."""
        grad_x, dots, power = None, [], grad.contiguous()
        for k, factor in enumerate(theta):
            if k > 0:
                power = self.spmm(graph.t(), power, shift)
            if needs_x:
                grad_x = (factor * power if grad_x is None else
                          grad_x.addcmul_(factor, power))
            if x is not None:
                x = x.contiguous()
                dots.append((power * x).sum(dim=0) if theta.dim() == 2 else
                            _dot(power, x))
        return grad_x, torch.stack(dots) if dots else None


def add_into(out: Tensor, add: OptTensor, factor: OptTensor) -> Tensor:
    if add is None:
        return out
    return out.add_(add) if factor is None else out.addcmul_(factor, add)


def shift_gradient(shift: Tensor, grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of the shift in ``shift * x``."""
    return (_dot(grad, x) if shift.numel() == 1 else torch.bmm(
        grad.unsqueeze(1), x.unsqueeze(2))).view(shift.shape)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    left, right = left.reshape(-1), right.reshape(-1)
    if left.numel() <= MAX_DOT:
        return torch.dot(left, right)
    return torch.stack(list(map(torch.dot, left.split(MAX_DOT),
                                right.split(MAX_DOT)))).sum()


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


# Sorting #####################################################################


def _sort_on_cpu(row: Tensor, col: Tensor, value: Tensor,
                 shape: tuple[int, int], dtype: torch.dtype) -> Sorted:
    # With copies, NumPy does not make the caller's tensors unresizable.
    row, col = row.to(dtype, copy=True), col.to(dtype, copy=True)
    rows, cols = row.numpy(), col.numpy()
    by_row, by_column = (bool((index[1:] >= index[:-1]).all())
                         for index in (rows, cols))
    if by_row:
        ordered, out_col = row, col
        out_value = value.clone(memory_format=torch.contiguous_format)
    else:
        if shape[0] <= 2**16 and len(rows) < MIN_TORCH_SORT:
            order = torch.from_numpy(
                rows.astype(np.uint16).argsort(kind='stable'))
            ordered = row.index_select(0, order)
        else:
            ordered, order = row.sort(stable=True)
        out_col = col.index_select(0, order)
        out_value = value.index_select(0, order)
    rowptr = index2ptr(ordered, shape[0])
    has_hub = len(rows) > HUB_ENTRIES and rowptr.diff().max() > HUB_ENTRIES
    return Sorted(
        Csr.of(rowptr, out_col, out_value, bool(has_hub), kept_order=by_row),
        by_column, by_column and out_col.equal(row) and out_value.equal(value))


def _sort_on_device(row: Tensor, col: Tensor, value: Tensor,
                    shape: tuple[int, int], dtype: torch.dtype) -> Sorted:
    """Sorts the columns too, as cuSPARSE asks, and reads back once."""
    places, order = (row.long() * shape[1] + col).sort(stable=True)
    row, col, value = (part.index_select(0, order)
                       for part in (row.to(dtype), col.to(dtype), value))
    # MPS lacks the op behind `index2ptr`.
    rowptr = torch.searchsorted(row, torch.arange(
        shape[0] + 1, dtype=dtype, device=row.device)).to(dtype)
    has_hub, increasing = torch.stack([(rowptr.diff() > HUB_ENTRIES).any(),
                                       places.diff().all()]).tolist()
    return Sorted(Csr.of(rowptr, col, value, has_hub,
                         has_increasing_columns=increasing))


# Dense products ##############################################################


def suits_onednn(x: Tensor, weight: Tensor) -> bool:
    """torch's ``mm`` does not use AVX-512 on AMD processors. oneDNN does."""
    return (HAS_ONEDNN_AVX512 and x.dim() == 2 and x.is_cpu
            and min(weight.shape) >= ONEDNN_MIN_WIDTH
            and x.size(1) == weight.size(1)
            and x.dtype == weight.dtype == torch.float32
            and not torch.is_autocast_enabled('cpu'))


def _onednn_linear(x: Tensor, weight: Tensor, bias: OptTensor) -> Tensor:
    def as_image(rows: Tensor) -> Tensor:
        return rows[None, :, None].permute(0, 3, 1, 2)

    out = memory.new_matrix(x, x.size(0), weight.size(0))
    # A convolution is torch's public way to oneDNN. The dilation changes
    # nothing, but stops torch from using `mm` when it has one thread.
    kernel = weight.contiguous()[:, :, None, None]
    end = x.size(0) // ROW_QUANTUM * ROW_QUANTUM
    for rows, target in zip(x[:end].split(BLOCK_ROWS),
                            out[:end].split(BLOCK_ROWS), strict=True):
        as_image(target).copy_(torch.conv2d(as_image(rows.contiguous()),
                                            kernel, bias, dilation=2))
    out[end:] = torch.nn.functional.linear(x[end:], weight, bias)
    return out


# Sparse products #############################################################


def _unsorted_spmm(graph: 'PreparedGraph', x: Tensor, shift: OptTensor,
                   add: OptTensor, factor: OptTensor, precise: bool) -> Tensor:
    """It reads no value on the host, so a CUDA graph can hold it."""
    if shift is not None and add is not None and factor is None:
        out = torch.addcmul(add, shift, x)
    else:
        out = add_into(torch.zeros_like(x) if shift is None else shift * x,
                       add, factor)
    if precise or graph.may_have_hub:
        out = for_long_sums(out)
    for block in graph.coo.blocks(x.size(1)):
        out.index_add_(0, block.row, block.messages(x).to(out.dtype))
    return out.to(x.dtype)


def _large_spmm(csr: Csr, x: Tensor, shift: OptTensor, add: OptTensor,
                factor: OptTensor, precise: bool) -> Tensor:
    """Writes into huge pages, with as few passes over them as it can."""
    out = memory.new_matrix(x, len(csr.rowptr) - 1, x.size(1))
    if x.dtype == torch.float64:  # MKL adds to what is there.
        out = out.zero_() if shift is None else torch.mul(shift, x, out=out)
        out.addmm_(csr_tensor(*csr[:3], (len(out), len(x))), x)
        return add_into(out, add, factor)

    # Each block of rows is finished while it is in the processor's cache.
    size = max(BLOCK_BYTES // (4 * x.size(1)), 64 * torch.get_num_threads())
    for start in range(0, len(out), size):
        rows = slice(start, start + size)
        block = _bag_product(csr, x, precise, rows)
        if shift is None:
            out[rows] = block
        else:
            torch.addcmul(block, shift.expand(len(out), 1)[rows], x[rows],
                          out=out[rows])
        if add is not None:
            add_into(out[rows], add.expand_as(out)[rows], factor)
    return out


def _csr_product(csr: Csr, x: Tensor, precise: bool) -> Tensor:
    if csr.col.numel() == 0 or x.numel() == 0:
        return x.new_zeros(len(csr.rowptr) - 1, x.size(1))
    # On a CPU, `embedding_bag` is the faster kernel in float32 only.
    # MKL takes any columns. cuSPARSE takes only increasing ones, and its sums
    # may differ from run to run.
    uses_mkl = x.is_cpu and x.dtype == torch.float64
    uses_cusparse = (x.is_cuda and csr.has_increasing_columns
                     and not torch.are_deterministic_algorithms_enabled())
    if not (uses_mkl or uses_cusparse):
        return _bag_product(csr, x, precise)
    with torch.autocast(x.device.type, enabled=False):
        return csr_tensor(*csr[:3], (len(csr.rowptr) - 1, len(x))) @ x


def _bag_product(csr: Csr, x: Tensor, precise: bool,
                 block: slice | None = None) -> Tensor:
    """The product of all rows, or of a block of them."""
    col, value, rows = csr.col, csr.value, block
    stages = list(csr.runs()) if precise else [csr.rowptr]
    if rows is not None:
        for i in reversed(range(len(stages))):
            ptr = stages[i][rows.start:rows.stop + 1]
            rows = slice(int(ptr[0]), int(ptr[-1]))
            stages[i] = ptr - rows.start
        col, value = col[rows], value[rows]

    # The checks of `nn.functional.embedding_bag` would show on small graphs.
    out = torch.embedding_bag(x, col, stages[0], False, 0, False, value,
                              True)[0]
    for ptr in stages[1:]:
        if len(ptr) <= len(out):  # Else each of these rows is one run.
            runs = torch.arange(len(out), dtype=ptr.dtype, device=ptr.device)
            out = torch.embedding_bag(out, runs, ptr,
                                      include_last_offset=True)[0]
    first = 0 if block is None else block.start
    for hub in [] if precise else csr.hubs:
        if first <= hub < first + len(out):
            out[hub - first] = _bag_product(csr, x, True,
                                            slice(hub, hub + 1))[0]
    return out
