"""Memory for large results, and what a kernel may read by its address."""
import ctypes
import mmap

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import OptTensor

# From this size, the C library maps fresh pages for every allocation, and
# faulting them in takes as long as a product.
LARGE_BYTES = 2**25
DTYPES = (torch.float32, torch.float64)
PLAIN_CLASSES = (Tensor, Parameter)


def new_matrix(like: Tensor, num_rows: int, num_cols: int) -> Tensor:
    """Asks Linux for huge pages, which torch by default does not."""
    out = like.new_empty(num_rows, num_cols)
    if out.nbytes >= LARGE_BYTES and hasattr(mmap, 'MADV_HUGEPAGE'):
        into_page = out.data_ptr() % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(out.data_ptr() - into_page),
                                  ctypes.c_size_t(out.nbytes + into_page),
                                  mmap.MADV_HUGEPAGE)
    return out


def can_read(like: Tensor, *tensors: OptTensor) -> bool:
    """Whether each tensor holds its values, as they are, at its address, with
    the dtype and the device of ``like``."""
    dtype, device = like.dtype, like.device
    try:
        for tensor in tensors:
            if tensor is not None and not (
                    type(tensor) in PLAIN_CLASSES and tensor.dtype is dtype
                    and tensor.device == device and tensor.data_ptr()
                    and tensor.numel() and not tensor.is_neg()):
                return False
    except RuntimeError:  # It is sparse, or a batch of gradients.
        return False
    return True


def shapes_fit(shape: tuple[int, int], x: Tensor, shift: OptTensor,
               add: OptTensor, out_width: int) -> bool:
    """Whether ``(M + diag(shift)) @ x + add`` exists for an M of this shape.
    """
    num_rows, num_cols = shape
    return (num_cols == x.size(0) and (
        shift is None or
        (num_rows == num_cols and shift.shape in ((1, ), (), (num_rows, 1))))
        and (add is None or add.shape in ((out_width, ),
                                          (num_rows, out_width))))
