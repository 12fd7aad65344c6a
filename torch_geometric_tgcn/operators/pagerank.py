from torch import Tensor
from torch_geometric.typing import OptTensor

from ..kernels import pagerank
from .base import Operator, plus
from .products import solve
from .rows import CompressedRows


class PageRank(Operator):
    """``t (I - (1 - t) base)^-1``, applied by iteration."""
    def __init__(self, base: Operator, teleport: float) -> None:
        self.base, self.teleport = base, teleport
        self.sends_messages = base.sends_messages

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        base = self.base
        if isinstance(base, CompressedRows):
            # The backward pass needs `out` as it is.
            out = solve(base.matrix, x, base.shift, self.teleport)
            return out.clone() if add is None else out + add
        return plus(pagerank.solve(base.apply, x, self.teleport), add)
