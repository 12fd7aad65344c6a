"""The sparse kernels. Nothing here is differentiable."""
import warnings
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch_geometric.typing import OptTensor

from .csr import Csr


def multiply(matrix: Csr, x: Tensor, shift: OptTensor = None,
             add: OptTensor = None) -> Tensor:
    """Returns ``matrix @ x + shift * x + add`` in new memory."""
    if x.requires_grad:  # `embedding_bag` would prepare a backward pass.
        x = x.detach()
    x = x.contiguous()
    if matrix.diagonal is not None:
        shift = matrix.diagonal if shift is None else matrix.diagonal + shift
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
