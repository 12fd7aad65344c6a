"""Turns trained ``GCNConv`` layers into ``TaylorConv`` layers."""
from typing import Any

import torch
from torch_geometric.nn import GCNConv

from .conv import TaylorConv
from .conv.from_gcn import from_gcn


def convert_gcn(model: torch.nn.Module, **kwargs: Any) -> torch.nn.Module:
    """Replaces every :class:`~torch_geometric.nn.conv.GCNConv` in a model.

    It changes the model in place and returns it, with the same outputs. The
    weights stay the same objects. Make a new optimizer to train ``alpha``
    too, which is frozen where the layer's weight is. If one layer cannot be
    converted, it raises and changes nothing.

    A new layer uses the graph that it is called with, even where
    ``cached=True`` made the old one serve an earlier graph.

    Args:
        model: Any module. A lone ``GCNConv`` gives a new layer.
        **kwargs: As for :meth:`TaylorConv.from_gcn`.
    """
    converted = {module: from_gcn(TaylorConv, module, True, **kwargs)
                 for module in model.modules() if isinstance(module, GCNConv)}
    if not converted:
        raise ValueError(f"'{type(model).__name__}' holds no 'GCNConv' to "
                         f"convert")
    for path, module in list(model.named_modules(remove_duplicate=False)):
        if path and module in converted:
            model.set_submodule(path, converted[module])
    return converted.get(model, model)
