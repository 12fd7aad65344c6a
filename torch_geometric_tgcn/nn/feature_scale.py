import torch
from torch import Tensor

from ..execution import is_transforming, may_hold_any
from ..matrices.formats import working_dtype
from ..propagation.features import has_sparse_layout


class FeatureScale(torch.nn.Module):
    """The factor that gives feature vectors a root mean square length of 1.

    As in batch normalisation, training measures its input, and evaluation uses
    the running mean of those measures, once there is one. One number serves
    all features, so they keep their proportions and their zeros.
    """
    running_length: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer('running_length', torch.zeros(()))

    def reset_parameters(self) -> None:
        self.running_length.zero_()  # Stands for "not measured yet".

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return _inverse(self._known_length(x))
        length = _length(x)
        if not torch.jit.is_scripting():
            if is_transforming():  # It forbids a write to the buffer.
                return _inverse(length)
        self._remember(length.detach().to(self.running_length.dtype))
        return _inverse(length)

    def _known_length(self, x: Tensor) -> Tensor:
        known = self.running_length.to(working_dtype(x))
        if not torch.jit.is_scripting():
            if not may_hold_any(known == 0):  # Spares a pass over x.
                return known
        return torch.where(known > 0, known, _length(x).detach())

    def _remember(self, length: Tensor) -> None:
        known = self.running_length
        mean = torch.where(known > 0, torch.lerp(known, length, 0.1), length)
        known.copy_(torch.where(length.isfinite() & (length > 0), mean, known))


def _length(x: Tensor) -> Tensor:
    values = x
    if has_sparse_layout(x):
        values = (x.coalesce() if x.is_sparse else x).values()
    num_rows = max(x.numel() // max(x.size(-1), 1), 1)
    return torch.linalg.vector_norm(values,
                                    dtype=working_dtype(x)) / num_rows**0.5


def _inverse(length: Tensor) -> Tensor:
    return length.masked_fill(length == 0, 1).reciprocal()
