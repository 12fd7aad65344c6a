"""The layers' feature weights."""
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor

from ..backends import backend_for
from ..backends.memory import DTYPES, PLAIN_CLASSES
from ..backends.reference import suits_onednn
from ..compat import is_compiled, is_eager, runs_bare
from ..features import FeatureTensor, sparse_linear
from ..graph import autograd
from ..graph.cache import GraphCache
from ..graph.prepared import PreparedGraph
from ..matrices.checks import check_indices
from ..matrices.formats import sparse_entries, sparse_tensors
from ..signals import has_sparse_layout


class SparseInputLinear(Linear):
    """PyG's ``Linear``, which runs a sparse input on the CSR kernel."""
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cache = GraphCache()

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():
            if has_sparse_layout(x):
                if _suits_kernel(x, weight):
                    return _sparse_linear(x, weight, bias, self._cache)
            elif not isinstance(x, FeatureTensor):
                return dense_linear(x, weight, bias)
        if has_sparse_layout(x):
            x = x.to_dense()
        return torch.nn.functional.linear(x, weight, bias)


def check_in_channels(in_channels: int) -> None:
    if not isinstance(in_channels, Integral):
        raise ValueError(f"'in_channels' must be one integer (got "
                         f"{in_channels!r}): bipartite graphs are not "
                         f"supported")


def make_linear(in_channels: int, out_channels: int) -> SparseInputLinear:
    """The weights of ``GCNConv``."""
    check_in_channels(in_channels)
    return SparseInputLinear(in_channels, out_channels, bias=False,
                             weight_initializer='glorot')


def bare_weight(lin: object, x: Tensor, bias: OptTensor) -> OptTensor:
    """The weight, if a kernel of ours can stand in for ``lin(x) + bias``."""
    if type(lin) is not SparseInputLinear or not is_eager():
        return None
    if lin.in_channels <= 0 and is_lazy(lin.weight):
        # Activation checkpointing needs the second call to repeat the first.
        lin.initialize_parameters(lin, (x, ))
    if not runs_bare(lin) or lin.bias is not None:
        return None
    weight = lin.weight
    return weight if _are_ordinary(x, weight, bias) else None


def _suits_kernel(x: Tensor, weight: Tensor) -> bool:
    return (is_eager() and x.dim() == 2 and x.dense_dim() == 0
            and not x.is_complex() and not weight.is_complex())


@torch.compiler.disable
def _sparse_linear(x: Tensor, weight: Tensor, bias: OptTensor,
                   cache: GraphCache) -> Tensor:
    if x.size(1) != weight.size(1):
        raise ValueError(f"'x' has {x.size(1)} features, but the layer takes "
                         f"{weight.size(1)}. Set 'in_channels' to match")
    if x.layout not in (torch.sparse_csr, torch.sparse_csc):
        x = x.to_sparse_coo().coalesce()
    *indices, values = sparse_tensors(x)

    def build() -> PreparedGraph:
        row, col, _ = sparse_entries(x.detach())
        check_indices(row, x.size(0), 'x')
        check_indices(col, x.size(1), 'x')
        return PreparedGraph.pattern_of(row, col, (x.size(0), x.size(1)))

    pattern = cache.find((x.layout, x.shape), indices, build)
    return sparse_linear(pattern, values, weight, bias)


def dense_linear(x: Tensor, weight: Tensor, bias: OptTensor) -> Tensor:
    """torch's ``linear``, or a backend's where that is faster."""
    if is_eager():
        if (_are_ordinary(x, weight, bias)
                and (backend := backend_for(x)).speeds_up_linear(x, weight)):
            return autograd.layer(backend, None, x, weight, None, bias)
    elif is_compiled() and bias is None and suits_onednn(x, weight):
        return autograd.compiled_linear(x, weight)
    return torch.nn.functional.linear(x, weight, bias)


def _are_ordinary(x: Tensor, weight: Tensor, bias: OptTensor) -> bool:
    dtype = x.dtype
    return (type(x) in PLAIN_CLASSES and type(weight) in PLAIN_CLASSES
            and x.dim() == 2 and x.layout is torch.strided
            and dtype in DTYPES
            and weight.dtype is dtype and x.size(1) == weight.size(1)
            and (bias is None or (bias.dtype is dtype and bias.dim() == 1))
            and not torch.is_autocast_enabled('cpu' if x.is_cpu else 'cuda'))
