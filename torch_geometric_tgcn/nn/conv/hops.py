"""Tells PyG's explainers a layer's hops and width."""
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing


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


class LastWidth:
    """The width of the last call, for a layer that takes any.

    GraphMask asks each layer for one. Unlike a property, it can be assigned.
    """
    def __get__(self, layer: Any, owner: type) -> Any:
        return self if layer is None else layer._source.width
