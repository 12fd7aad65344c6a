"""The layers' side of PyG's message passing: who wants it, and its call."""
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, SumAggregation
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse

from ...compat import has_fused_hooks, has_message_hooks, has_own_propagate
from ...matrices.formats import oriented
from ...operators.edges import sum_messages

OUR_MODULES = (__package__ + '.', 'torch_geometric.nn.conv.message_passing')


class MessageSum(SumAggregation):
    def __init__(self, is_iterated: bool) -> None:
        super().__init__()
        self.is_iterated = is_iterated

    def forward(self, x: Tensor, index: OptTensor = None,
                ptr: OptTensor = None, dim_size: int | None = None,
                dim: int = -2) -> Tensor:
        assert index is not None
        return sum_messages(x, index, dim_size, dim, self.is_iterated)


class Sender:
    """Calls a layer's ``propagate``, for an edge list on the given graph."""
    def __init__(self, layer: Any, graph: Adj, edge_index: Tensor) -> None:
        self.layer, self.given = layer, edge_index
        self.fuses = _wants_fused_step(layer) and is_sparse(graph)

    def __call__(self, x: Tensor, edges: Tensor, weight: Tensor) -> Tensor:
        layer = self.layer
        if self.fuses and not layer.explain:
            adj_t = torch.sparse_coo_tensor(edges.flip(0), weight,
                                            [x.size(layer.node_dim)] * 2,
                                            check_invariants=False)
            return layer.propagate(adj_t.coalesce(), x=x, edge_weight=None)

        edges = oriented(edges, layer.flow)
        if not layer.explain:
            return layer.propagate(edges, x=x, edge_weight=weight)
        if edges is not self.given and not edges.equal(self.given.long()):
            raise NotImplementedError(
                f"{layer.matrix} replaces the edges, so a mask on them has no"
                f" meaning. Apply it as a transform, set 'normalize=False', "
                f"and explain that graph")
        # In a subclass, PyG falls back on the parent's generated `propagate`,
        # which ignores the mask.
        return MessagePassing.propagate(layer, edges, x=x, edge_weight=weight)


def summing(options: dict[str, Any]) -> dict[str, Any]:
    """The options of ``MessagePassing``, if they ask for a sum."""
    aggr = options.get('aggr', 'add')
    if aggr not in ('add', 'sum') or options.get('aggr_kwargs'):
        raise ValueError(
            f"A matrix product sums its messages, so 'aggr' must be 'add', "
            f"with no 'aggr_kwargs' (got {aggr!r}). For a mean, use "
            f"matrix='random_walk'")
    return {**options, 'aggr': aggr}


def are_wanted(layer: Any) -> bool:
    """Whether an explainer, a hook or a subclass waits for the messages."""
    return (bool(layer.explain) or has_message_hooks(layer)
            or has_fused_hooks(layer) or are_replaced(layer))


def are_replaced(layer: Any) -> bool:
    return (replaces(layer, 'message', 'aggregate', 'update',
                     'message_and_aggregate') or has_own_propagate(layer)
            or type(layer.aggr_module) is not MessageSum)


def replaces(layer: Any, *methods: str) -> bool:
    """Whether a subclass or the instance has its own of these methods."""
    for name in methods:
        # Unlike `__module__`, this is not copied by `functools.wraps`.
        home = getattr(getattr(type(layer), name), '__globals__', {})
        if name in layer.__dict__ or not home.get('__name__', '').startswith(
                OUR_MODULES):
            return True
    return False


def _wants_fused_step(layer: Any) -> bool:
    return has_fused_hooks(layer) or replaces(layer, 'message_and_aggregate')
