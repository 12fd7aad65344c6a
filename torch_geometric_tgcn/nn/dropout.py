import numpy as np
import torch
from torch import Tensor

from ..compat import in_script, is_eager
from ..kernels.sparse import csr_tensor
from ..signals import has_sparse_layout


class Dropout(torch.nn.Dropout):
    """:class:`torch.nn.Dropout` that also takes sparse features.

    On those, it draws for the stored values alone. On a CPU, it draws several
    times as fast as torch does, and follows :func:`torch.manual_seed`.

    Args:
        p: The probability of dropping a value.
    """
    def __init__(self, p: float = 0.5) -> None:
        super().__init__(float(p))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        return _drop(x, self.p)


def _torch_drop(x: Tensor, p: float) -> Tensor:
    return torch.nn.functional.dropout(x, p)


@in_script(_torch_drop)
def _drop(x: Tensor, p: float) -> Tensor:
    if has_sparse_layout(x):
        return _drop_stored(x, p)
    if x.is_cpu and p < 1 and is_eager():
        return x * _mask(x, p)
    return _torch_drop(x, p)


@torch.compiler.disable
def _drop_stored(x: Tensor, p: float) -> Tensor:
    if x.layout == torch.sparse_csr and not x.requires_grad:
        return csr_tensor(x.crow_indices(), x.col_indices(),
                          _drop(x.values(), p), x.shape)
    x = x.to_sparse_coo().coalesce()
    return torch.sparse_coo_tensor(x.indices(), _drop(x.values(), p), x.shape,
                                   is_coalesced=True, check_invariants=False)


def _mask(x: Tensor, p: float) -> Tensor:
    # torch's CPU generator takes longer than the rest of an epoch, so it only
    # seeds a faster one, whose 64 bits serve two values.
    seed = int(torch.randint(2**62, (), device='cpu'))
    bits = np.random.SFC64(seed).random_raw(x.numel() // 2 + 1)
    keep = bits.view(np.uint32)[:x.numel()] >= int(p * 2**32)
    mask = torch.from_numpy(keep.view(np.uint8)).view(x.shape).to(x.dtype)
    return mask.mul_(1 / (1 - p))
