"""The route over a list of edges, which any device and recorder can follow."""
from collections.abc import Callable

from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from ..compat import has_values, in_script, is_eager, nothing
from ..kernels.compression import HUB_ENTRIES
from ..kernels.csr import index_dtype
from ..matrices.degree import for_long_sums
from ..matrices.facts import Facts, is_known, knowing
from .base import Operator, plus

# Maps x, the edges and their weights to the sums of the messages.
Send = Callable[[Tensor, Tensor, Tensor], Tensor]


class EdgeList(Operator):
    """The edges stay in the caller's order, as explainers go by position."""
    sends_messages = True

    def __init__(self, edge_index: Tensor, edge_weight: Tensor, shift: Tensor,
                 send: Send, facts: Facts) -> None:
        """The ``shift`` is the diagonal, shaped to multiply the features."""
        self.edge_index, self.edge_weight = edge_index, edge_weight
        self.shift, self.send, self.facts = shift, send, facts

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        sums = knowing(self.facts, self.send, x, self.edge_index,
                       self.edge_weight)
        out = self.shift * x  # The gradient of `addcmul` takes one more pass.
        if not is_eager():
            return plus(out + sums, add)
        return out.add_(sums) if add is None else out.add_(sums).add_(add)

    def shifted(self, shift: Tensor) -> Operator:
        return EdgeList(self.edge_index, self.edge_weight,
                        self.shift + shift.to(self.shift.dtype), self.send,
                        self.facts)


def send_plainly(x: Tensor, edge_index: Tensor, edge_weight: Tensor,
                 is_iterated: bool) -> Tensor:
    messages = edge_weight.unsqueeze(-1) * x.index_select(-2, edge_index[0])
    return sum_messages(messages, edge_index[1], x.size(-2), -2, is_iterated)


def sum_messages(messages: Tensor, index: Tensor, num_nodes: int | None,
                 dim: int, is_iterated: bool) -> Tensor:
    """In float64 where a hub or an iteration would compound the rounding."""
    terms = for_long_sums(messages) if is_iterated else messages
    if num_nodes is not None and terms.dim() == 2 and is_eager():
        # Its gradient copies whole rows, where `scatter`'s gathers each value.
        sums = terms.new_zeros(num_nodes, terms.size(1))
        sums.index_add_(0, index, terms)
    else:
        sums = scatter(terms, index, dim, num_nodes)
    if num_nodes is not None and not (is_iterated or is_known('no hub')):
        _mend_hubs(sums, messages, index, dim)
    return sums.to(messages.dtype)


def has_hub(target: Tensor, num_nodes: int) -> bool:
    return (has_values(target) and target.numel() > HUB_ENTRIES
            and bool(_are_hubs(target, num_nodes).any()))


def _are_hubs(target: Tensor, num_nodes: int) -> Tensor:
    # On an accelerator, `bincount` would read back the bounds first.
    # In torch 2.8, MPS cannot add int64 by index.
    one = target.new_ones(1, dtype=index_dtype(target.numel()))
    return one.new_zeros(num_nodes).index_add_(
        0, target, one.expand_as(target)) > HUB_ENTRIES


@in_script(nothing)
def _mend_hubs(sums: Tensor, messages: Tensor, index: Tensor,
               dim: int) -> None:
    """Sums their messages again. That changes no gradient."""
    if not has_values(index) or index.numel() <= HUB_ENTRIES:
        return
    places = _are_hubs(index, sums.size(dim))[index].nonzero()[:, 0]
    hubs, ranks = index[places].unique(return_inverse=True)
    terms = for_long_sums(messages.detach().index_select(dim, places))
    exact = scatter(terms, ranks, dim, len(hubs))
    sums.detach().index_copy_(dim, hubs, exact.to(sums.dtype))
