"""The route over a list of edges, which any device and recorder can follow."""
from collections.abc import Callable

from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from ..compat import has_values, in_script, never
from ..kernels.csr import HUB_ENTRIES
from ..matrices.degree import for_long_sums
from ..signals import along_nodes
from .base import Operator, plus

# Maps x, the edges and their weights to the sums of the messages.
Send = Callable[[Tensor, Tensor, Tensor], Tensor]


class EdgeList(Operator):
    """The edges stay in the caller's order, as explainers go by position."""
    sends_messages = True

    def __init__(self, edge_index: Tensor, edge_weight: Tensor,
                 diagonal: Tensor, node_dim: int, send: Send) -> None:
        self.edge_index, self.edge_weight = edge_index, edge_weight
        self.diagonal, self.node_dim, self.send = diagonal, node_dim, send

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        own = along_nodes(self.diagonal, x, self.node_dim) * x
        return plus(own + self.send(x, self.edge_index, self.edge_weight), add)


def send_plainly(x: Tensor, edge_index: Tensor, edge_weight: Tensor,
                 is_iterated: bool) -> Tensor:
    messages = edge_weight.unsqueeze(-1) * x.index_select(-2, edge_index[0])
    return sum_messages(messages, edge_index[1], x.size(-2), -2, is_iterated)


def sum_messages(messages: Tensor, index: Tensor, num_nodes: int | None,
                 dim: int, is_iterated: bool) -> Tensor:
    """In float64 where a hub or an iteration would compound the rounding."""
    terms = messages
    if is_iterated or _has_hub(index):
        terms = for_long_sums(messages)
    return scatter(terms, index, dim, num_nodes).to(messages.dtype)


@in_script(never)
def _has_hub(index: Tensor) -> bool:
    return (has_values(index) and index.numel() > HUB_ENTRIES
            and bool(index.bincount().max() > HUB_ENTRIES))
