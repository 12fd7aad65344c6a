import torch
from torch import Tensor
from torch_geometric.nn import SumAggregation
from torch_geometric.typing import OptTensor

from ..execution import is_eager
from ..matrices.degree import for_long_sums

# Up to this many terms, float32 keeps four digits of their sum.
MAX_PLAIN_RUN = 2**12


class CarefulSum(SumAggregation):
    """Sums messages in float64 around a hub, or else ``always``."""
    def __init__(self, always: bool) -> None:
        super().__init__()
        self.always = always

    def forward(self, x: Tensor, index: OptTensor = None,
                ptr: OptTensor = None, dim_size: int | None = None,
                dim: int = -2) -> Tensor:
        terms = x
        if self.always or (not torch.jit.is_scripting() and _has_hub(index)):
            terms = for_long_sums(x)
        return self.reduce(terms, index, ptr, dim_size, dim).to(x.dtype)


@torch.jit.unused
def _has_hub(index: OptTensor) -> bool:
    return (is_eager() and index is not None and not index.is_meta
            and len(index) > MAX_PLAIN_RUN
            and bool(index.bincount().max() > MAX_PLAIN_RUN))
