"""The sparse kernels. Nothing here is differentiable."""
import warnings
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch_geometric.typing import OptTensor

from .csr import Csr
from .memory import is_large, new_matrix

BLOCK_BYTES = 2**22


def multiply(matrix: Csr, x: Tensor, shift: OptTensor = None,
             add: OptTensor = None) -> Tensor:
    """Returns ``matrix @ x + shift * x + add`` in new memory."""
    if x.requires_grad:  # `embedding_bag` would prepare a backward pass.
        x = x.detach()
    x = x.contiguous()
    if matrix.diagonal is not None:
        shift = matrix.diagonal if shift is None else matrix.diagonal + shift
    if is_large(x, matrix.shape[0], x.size(1)):
        return _multiply_in_blocks(matrix, x, shift, add)
    out = _sparse_product(matrix, x)
    if shift is not None:
        out.addcmul_(shift, x)
    if add is not None:
        out.add_(add)
    return out


def entry_dots(pattern: Csr, left: Tensor, right: Tensor) -> Tensor:
    """``left[i] @ right[j]`` for each entry [i, j], in the given order."""
    out = left.new_zeros(pattern.col.numel())
    if out.numel() == 0 or left.size(1) == 0:
        return out
    dots = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        left.contiguous(), right.contiguous(), pattern.col,
        pattern.rowptr[:-1], pattern.rows(), 0)
    return dots if pattern.kept_order else out.scatter_(0, pattern.value, dots)


def _multiply_in_blocks(matrix: Csr, x: Tensor, shift: OptTensor,
                        add: OptTensor) -> Tensor:
    """Finishes each block of rows while it is in the processor's cache."""
    out = new_matrix(x, matrix.shape[0], x.size(1))
    size = max(BLOCK_BYTES // (4 * x.size(1)), 64 * torch.get_num_threads())
    for start in range(0, len(out), size):
        rows = slice(start, start + size)
        block = _sparse_product(matrix.row_block(start, start + size), x)
        if shift is None:
            out[rows] = block
        else:
            torch.addcmul(block, shift.expand(len(out), 1)[rows], x[rows],
                          out=out[rows])
        if add is not None:
            out[rows].add_(add.expand_as(out)[rows])
    return out


def _sparse_product(matrix: Csr, x: Tensor) -> Tensor:
    num_entries = matrix.col.numel()
    if num_entries == 0 or x.numel() == 0:
        return x.new_zeros(matrix.shape[0], x.size(1))
    # On a CPU, `embedding_bag` is the faster kernel in float32 only. cuSPARSE
    # refuses more entries than cells, which parallel edges can cause.
    if ((x.is_cpu and x.dtype == torch.float32)
            or num_entries > matrix.shape[0] * matrix.shape[1]):
        return embedding_bag(matrix.col, x, matrix.rowptr, mode='sum',
                             per_sample_weights=matrix.value,
                             include_last_offset=True)
    with torch.autocast(x.device.type, enabled=False):
        return csr_tensor(matrix.rowptr, matrix.col, matrix.value,
                          matrix.shape) @ x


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
