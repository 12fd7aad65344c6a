"""The layers' side of PyG's message passing and of its explainers."""
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing, SumAggregation
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse

from ...graph.operators import sum_messages
from ...matrices.formats import oriented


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
    """Calls a layer's ``propagate``, for an edge list on the given graph.

    With ``fuses``, a sparse graph goes to ``message_and_aggregate``.
    """
    def __init__(self, layer: MessagePassing, graph: Adj, edge_index: Tensor,
                 fuses: bool) -> None:
        self.layer, self.given = layer, edge_index
        self.fuses = fuses and is_sparse(graph)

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


class FurtherHops(MessagePassing):
    """Stands for the further hops of its parent, and is never called.

    PyG's explainers and ``get_num_hops`` count ``MessagePassing`` modules, so
    it lists itself once for each hop.

    GraphMask counts them too, but then wants a gate for each. It begins that
    by setting ``explain_message``, and ``Explainer`` ends with ``train``. In
    between, this module is not listed.
    """
    # propagate_type: (x: Tensor)

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, x: Tensor) -> Tensor:
        return x

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = '',
        remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        if not remove_duplicate:
            return super().named_modules(memo, prefix, False)
        is_hidden = 'explain_message' in vars(self)
        return repeat((prefix, self), 0 if is_hidden else self.count)

    def train(self, mode: bool = True) -> 'FurtherHops':
        self.__dict__.pop('explain_message', None)
        return super().train(mode)
