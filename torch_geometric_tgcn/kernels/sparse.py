"""Products with a matrix in compressed rows."""
import warnings
from functools import cache

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import threads
from . import fused, gpu
from .csr import Csr
from .memory import is_large, new_matrix

BLOCK_BYTES = 2**22
# CUDA's kernels for these two count in 32 bits, the first 32 for each entry.
MAX_ENTRY_DOTS = 2**25
MAX_DOT = 2**30


def multiply(matrix: Csr, x: Tensor, shift: OptTensor = None,
             add: OptTensor = None, factor: OptTensor = None,
             in_runs: bool = False) -> Tensor:
    """Returns ``matrix @ x + shift * x + factor * add`` in new memory.

    A hub's row is summed in runs. For all rows, that may take one more pass.
    """
    if fused.takes(matrix, x, None, shift, add, factor):
        return fused.product(matrix, x, None, shift, add, factor)
    if gpu.takes(matrix, x, shift, add, factor):
        return gpu.product(matrix, x, shift, add, factor)
    if x.requires_grad:  # `embedding_bag` would prepare a backward pass.
        x = x.detach()
    x = x.contiguous()
    if matrix.diagonal is not None:
        shift = matrix.diagonal if shift is None else matrix.diagonal + shift
    if is_large(x, matrix.shape[0], x.size(1)):
        if x.dtype == torch.float32:
            return _multiply_in_blocks(matrix, x, shift, add, factor, in_runs)
        if x.dtype == torch.float64:
            return add_into(_multiply_in_place(matrix, x, shift), add, factor)
    # A gathered value takes as long as several in a dense product.
    out = threads.run(4 * matrix.col.numel() * x.size(1), _sparse_product,
                      matrix, x, in_runs)
    if shift is not None:
        out.addcmul_(shift, x)
    return add_into(out, add, factor)


def add_into(out: Tensor, add: OptTensor, factor: OptTensor) -> Tensor:
    if add is None:
        return out
    return out.add_(add) if factor is None else out.addcmul_(factor, add)


def entry_dots(pattern: Csr, left: Tensor, right: Tensor) -> Tensor:
    """``left[i] @ right[j]`` for each entry [i, j], in the given order."""
    out = left.new_zeros(pattern.col.numel())
    if out.numel() == 0 or left.size(1) == 0:
        return out
    left, right = left.contiguous(), right.contiguous()
    dots = _joined([
        torch.ops.aten._embedding_bag_per_sample_weights_backward(
            left, right, col, pattern.rowptr[:-1], row, 0)
        for row, col in zip(pattern.rows().split(MAX_ENTRY_DOTS),
                            pattern.col.split(MAX_ENTRY_DOTS), strict=True)])
    return dots if pattern.kept_order else out.scatter_(0, pattern.value, dots)


def dot(left: Tensor, right: Tensor) -> Tensor:
    """The sum of ``left * right``, with no temporary of their size."""
    left, right = left.reshape(-1), right.reshape(-1)
    if left.numel() <= MAX_DOT:
        return torch.dot(left, right)
    return torch.stack(list(map(torch.dot, left.split(MAX_DOT),
                                right.split(MAX_DOT)))).sum()


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _multiply_in_blocks(matrix: Csr, x: Tensor, shift: OptTensor,
                        add: OptTensor, factor: OptTensor,
                        in_runs: bool) -> Tensor:
    """Finishes each block of rows while it is in the processor's cache."""
    out = new_matrix(x, matrix.shape[0], x.size(1))
    size = max(BLOCK_BYTES // (4 * x.size(1)), 64 * torch.get_num_threads())
    for start in range(0, len(out), size):
        rows = slice(start, start + size)
        block = _bag_product(matrix, x, in_runs, rows)
        if shift is None:
            out[rows] = block
        else:
            torch.addcmul(block, shift.expand(len(out), 1)[rows], x[rows],
                          out=out[rows])
        if add is not None:
            add_into(out[rows], add.expand_as(out)[rows], factor)
    return out


def _multiply_in_place(matrix: Csr, x: Tensor, shift: OptTensor) -> Tensor:
    """MKL adds to what is there, which saves a pass and allows huge pages."""
    out = new_matrix(x, matrix.shape[0], x.size(1))
    out = out.zero_() if shift is None else torch.mul(shift, x, out=out)
    return out.addmm_(csr_tensor(matrix.rowptr, matrix.col, matrix.value,
                                 matrix.shape), x)


def _sparse_product(matrix: Csr, x: Tensor, in_runs: bool) -> Tensor:
    if matrix.col.numel() == 0 or x.numel() == 0:
        return x.new_zeros(matrix.shape[0], x.size(1))
    # On a CPU, `embedding_bag` is the faster kernel in float32 only.
    # MKL takes any columns. cuSPARSE takes only increasing ones, and its sums
    # may differ from run to run.
    if not (x.dtype == torch.float64 if x.is_cpu else
            x.is_cuda and matrix.pattern.has_increasing_columns
            and not torch.are_deterministic_algorithms_enabled()):
        return _bag_product(matrix, x, in_runs)
    with torch.autocast(x.device.type, enabled=False):
        return csr_tensor(matrix.rowptr, matrix.col, matrix.value,
                          matrix.shape) @ x


def _bag_product(matrix: Csr, x: Tensor, in_runs: bool,
                 block: slice | None = None) -> Tensor:
    pattern, col, value, rows = matrix.pattern, matrix.col, matrix.value, block
    stages = list(pattern.runs) if in_runs else [matrix.rowptr]
    if rows is not None:
        for i in reversed(range(len(stages))):
            ptr = stages[i][rows.start:rows.stop + 1]
            rows = slice(int(ptr[0]), int(ptr[-1]))
            stages[i] = ptr - rows.start
        col, value = col[rows], value[rows]

    out = _bag_sums(x, col, stages[0], value)
    for ptr in stages[1:]:
        if len(ptr) <= len(out):  # Else each of these rows is one run.
            runs = torch.arange(len(out), dtype=ptr.dtype, device=ptr.device)
            out = _bag_sums(out, runs, ptr, None)
    first = 0 if block is None else block.start
    for hub in [] if in_runs else pattern.hubs:
        if first <= hub < first + len(out):
            out[hub - first] = _bag_product(matrix, x, True,
                                            slice(hub, hub + 1))[0]
    return out


def _bag_sums(x: Tensor, col: Tensor, ptr: Tensor, value: OptTensor) -> Tensor:
    # The checks of `nn.functional.embedding_bag` would show on small graphs.
    return torch.embedding_bag(x, col, ptr, False, 0, False, value, True)[0]


def csr_tensor(rowptr: Tensor, col: Tensor, value: Tensor,
               shape: tuple[int, ...]) -> Tensor:
    _spend_beta_warning()
    return torch.sparse_csr_tensor(rowptr, col, value, shape,
                                   check_invariants=False)


@cache
def _spend_beta_warning() -> None:
    # torch warns once that CSR is in beta. Our users did not ask for CSR.
    with warnings.catch_warnings():
        warnings.simplefilter('ignore', UserWarning)
        torch.zeros(1, 1, device='cpu').to_sparse_csr()
