"""Memory for large results."""
import numpy as np
import torch
from torch import Tensor

# From this size, the C library maps fresh pages for every allocation, and
# faulting them in takes as long as a product.
LARGE_BYTES = 2**25


def is_plain(x: Tensor) -> bool:
    """False for a batch of gradients, which cannot be written into place."""
    return not (torch._C._functorch.is_legacy_batchedtensor(x)
                or torch._C._functorch.is_functorch_wrapped_tensor(x))


def is_large(like: Tensor, num_rows: int, num_cols: int) -> bool:
    return (4 * num_rows * num_cols >= LARGE_BYTES and like.is_cpu
            and like.dtype == torch.float32 and is_plain(like))


def new_matrix(like: Tensor, num_rows: int, num_cols: int) -> Tensor:
    if not is_large(like, num_rows, num_cols):
        return like.new_empty(num_rows, num_cols)
    # NumPy asks Linux for huge pages, and torch does not. The slack aligns
    # rows with cache lines, as torch would.
    size = num_rows * num_cols
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return torch.from_numpy(buffer[start:start + size].reshape(-1, num_cols))
