import torch
import torch.nn.functional as F
from torch import Tensor

from ..compat import in_script
from ..features import FeatureTensor, drop, with_values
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


class WordDropout(Dropout):
    """Drops values only in the columns that few nodes have.

    By those, a network can learn the training nodes by heart. It takes dense
    features, CSR or coalesced COO.
    """
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        return _where(self.spared(x), x, _drop(x, self.p))

    def spared(self, x: Tensor) -> Tensor:
        """Masks the columns that are not zero on over a tenth of the nodes."""
        return 10 * column_counts(x) > x.numel() // x.size(-1)


def _dense_counts(x: Tensor) -> Tensor:
    return (x != 0).flatten(0, -2).sum(dim=0, dtype=torch.int32)


@in_script(_dense_counts)
def column_counts(x: Tensor) -> Tensor:
    """The number of values in each column that are not zero."""
    if not has_sparse_layout(x):
        return _dense_counts(x)
    return _columns(x)[x.values() != 0].bincount(minlength=x.size(1))


def _dense_where(columns: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return torch.where(columns, x, other)


@in_script(_dense_where)
def _where(columns: Tensor, x: Tensor, other: Tensor) -> Tensor:
    if not has_sparse_layout(x):
        return _dense_where(columns, x, other)
    return with_values(
        other, x.values().where(columns[_columns(x)], other.values()))


def _columns(x: Tensor) -> Tensor:
    return x.col_indices() if x.is_sparse_csr else x.indices()[1]


@in_script(F.dropout)
def _drop(x: Tensor, p: float) -> Tensor:
    if has_sparse_layout(x):
        return _drop_stored(x, p)
    return F.dropout(x, p) if isinstance(x, FeatureTensor) else drop(x, p)


@torch.compiler.disable
def _drop_stored(x: Tensor, p: float) -> Tensor:
    if x.layout != torch.sparse_csr or x.requires_grad:
        x = x.to_sparse_coo().coalesce()
    return with_values(x, drop(x.values(), p))
