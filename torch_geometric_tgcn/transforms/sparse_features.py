from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import BaseTransform

from ..features import Entries, FeatureTensor
from ..features.tensor import DEVICES, DTYPES
from ..graph.prepared import PreparedGraph

# Past these, the entries take more memory, or more time, than the matrix.
MAX_DENSITY, MIN_SIZE = 0.11, 2**15


class SparseFeatures(BaseTransform):
    r"""Stores only the non-zero values of :obj:`data.x`, so that dropout and
    the first linear map of an unchanged model skip the zeros.

    :obj:`data.x` stays a tensor that gives the dense one's results, beyond
    rounding and the draws of dropout. Apply this transform last, as most
    others return dense features. See :ref:`sparse-features`.

    It changes floating-point matrices on a CPU or on CUDA that need no
    gradient, and have at least 32,768 elements, of which at most 11%
    are not zero. All other features are left alone.

    Args:
        attrs: The names of the attributes, in each node or edge type.
    """
    def __init__(self, attrs: Sequence[str] = ('x', )) -> None:
        self.attrs = [attrs] if isinstance(attrs, str) else list(attrs)

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        if not hasattr(data, 'stores'):
            raise TypeError(f"SparseFeatures transforms a 'Data' or a "
                            f"'HeteroData' (got '{type(data).__name__}')")
        for store in data.stores:
            for key in self.attrs:
                if key in store:
                    store[key] = _compressed(store[key])
        return data


def _compressed(x: Any) -> Any:
    if isinstance(x, FeatureTensor) and isinstance(x.memory.content, Tensor):
        return _compressed(x.as_strided(x.shape, x.stride()))  # A plain view.
    if not (type(x) is Tensor and x.layout == torch.strided and x.dim() == 2
            and x.dtype in DTYPES and x.device.type in DEVICES
            and x.numel() >= MIN_SIZE and not x.requires_grad):
        return x
    # Its bits tell -0 from 0.
    bits = x.resolve_neg().view(getattr(torch, f'int{8 * x.element_size()}'))
    if bits.count_nonzero() > MAX_DENSITY * x.numel():
        return x
    row, col = bits.nonzero(as_tuple=True)
    pattern = PreparedGraph.pattern_of(row, col, (x.size(0), x.size(1)))
    return FeatureTensor.of(Entries(pattern, x[row, col]))
