"""Memory for large results."""
import ctypes
import mmap

from torch import Tensor

from ..compat import is_plain

# From this size, the C library maps fresh pages for every allocation, and
# faulting them in takes as long as a product.
LARGE_BYTES = 2**25
_LIBC = ctypes.CDLL(None) if hasattr(mmap, 'MADV_HUGEPAGE') else None


def is_large(like: Tensor, num_rows: int, num_cols: int) -> bool:
    return (like.element_size() * num_rows * num_cols >= LARGE_BYTES
            and like.is_cpu and is_plain(like))


def new_matrix(like: Tensor, num_rows: int, num_cols: int) -> Tensor:
    """Asks Linux for huge pages, which torch does not."""
    out = like.new_empty(num_rows, num_cols)
    if out.nbytes >= LARGE_BYTES and _LIBC:
        into_page = out.data_ptr() % mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(out.data_ptr() - into_page),
                      ctypes.c_size_t(out.nbytes + into_page),
                      mmap.MADV_HUGEPAGE)
    return out
