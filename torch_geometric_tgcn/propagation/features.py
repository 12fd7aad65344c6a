"""Sparse node features."""
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from ..execution import is_compiled, is_eager
from ..matrices.checks import check_indices
from ..matrices.formats import sparse_entries, working_dtype
from . import compiled
from .cache import Holder
from .csr import Csr, FilledCsr, make_pattern
from .dense import dense_product, may_suit_onednn
from .product import product


def has_sparse_layout(x: Tensor) -> bool:
    return x.layout != torch.strided


class SparseInputLinear(Linear):
    """PyG's ``Linear``, which runs a sparse input on the CSR kernel."""
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._holder = Holder()

    def forward(self, x: Tensor) -> Tensor:
        if has_sparse_layout(x):
            if (not torch.jit.is_scripting() and is_eager() and x.dim() == 2
                    and x.dense_dim() == 0 and not x.is_complex()
                    and not self.weight.is_complex()):
                return self._sparse_forward(x)
            x = x.to_dense()
        if not torch.jit.is_scripting():
            if self.bias is None:
                if is_eager() and may_suit_onednn(x, self.weight):
                    return dense_product(x, self.weight)
                if is_compiled() and may_suit_onednn(x, self.weight):
                    return compiled.dense_product(x, self.weight)
        return torch.nn.functional.linear(x, self.weight, self.bias)

    @torch.jit.unused
    @torch.compiler.disable
    def _sparse_forward(self, x: Tensor) -> Tensor:
        if x.size(1) != self.weight.size(1):
            raise ValueError(f"'x' has {x.size(1)} features, but the layer "
                             f"takes {self.weight.size(1)}. Set 'in_channels'"
                             f" to match")
        if x.layout == torch.sparse_csr:
            stored = (x.crow_indices(), x.col_indices())
        elif x.layout == torch.sparse_csc:
            stored = (x.ccol_indices(), x.row_indices())
        else:
            x = x.to_sparse_coo().coalesce()
            stored = (x.indices()[0], x.indices()[1])

        def build() -> Csr:
            row, col, _ = sparse_entries(x.detach())
            check_indices(row, x.size(0), 'x')
            check_indices(col, x.size(1), 'x')
            return make_pattern(row, col, (x.size(0), x.size(1)))

        pattern = self._holder.find((x.layout, x.shape), stored, build)
        dtype = working_dtype(self.weight)
        entries = x.values().to(dtype)
        out = product(FilledCsr(pattern, entries), entries,
                      self.weight.t().to(dtype), add=self.bias)
        return out.to(self.weight.dtype)
