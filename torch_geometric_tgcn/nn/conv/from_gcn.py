"""Builds a layer that computes what a ``GCNConv`` does."""
import copy
from collections.abc import Callable
from itertools import chain
from typing import Any, TypeVar

import torch
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GCNConv, Linear, SumAggregation

from ...compat import has_any_hooks, patched_methods
from .base import TaylorLayer

Layer = TypeVar('Layer', bound=TaylorLayer)
PARTS = {'': GCNConv, 'lin': Linear, 'aggr_module': SumAggregation}


def from_gcn(cls: Callable[..., Layer], conv: GCNConv, share: bool,
             **kwargs: Any) -> Layer:
    """With ``share``, the new layer holds the very weights of ``conv``."""
    _check_convertible(conv, kwargs)
    weight = conv.lin.weight
    improved = bool(conv.improved and conv.add_self_loops)
    with torch.random.fork_rng(devices=[]), torch.device('cpu'):
        layer = cls(-1 if is_lazy(weight) else weight.size(1),
                    conv.lin.out_channels, improved, conv.cached,
                    conv.add_self_loops, conv.normalize, conv.bias is not None,
                    aggr=conv.aggr, flow=conv.flow, node_dim=conv.node_dim,
                    decomposed_layers=conv.decomposed_layers, **kwargs)
    layer.to(weight.device, weight.dtype)
    layer.lin.weight = weight if share else copy.deepcopy(weight)
    layer.bias = conv.bias if share else copy.deepcopy(conv.bias)
    if 'train_alpha' not in kwargs:
        # It stays a parameter, so that unfreezing the model reaches it too.
        layer.raw_alpha.requires_grad_(weight.requires_grad)
    layer.improved, layer.gcnconv_loops = conv.improved, True
    return layer.train(conv.training)


def _check_convertible(conv: GCNConv, options: dict[str, Any]) -> None:
    unknown = sorted(set(options) - {'train_alpha', 'shift_scale'})
    if unknown:
        raise ValueError(f"{unknown} would change the outputs. Only "
                         f"'train_alpha' and 'shift_scale' can be set")
    for path, plain in PARTS.items():
        part = conv.get_submodule(path)
        name = f"The layer's '{path}'" if path else 'The layer'
        if type(part) is not plain:
            raise TypeError(
                f"{name} is a '{type(part).__name__}', and only PyG's plain "
                f"'{plain.__name__}' can be converted. Build a 'TaylorConv' "
                f"and load the weights with 'strict=False'")
        if has_any_hooks(part):
            raise ValueError(f"{name} has hooks, which would be lost. Remove "
                             f"them, and register them on the new layer")
        if methods := patched_methods(part):
            raise ValueError(f"{name} has {methods} set on the instance, "
                             f"which would be lost. Delete them first")
    if conv.explain:
        raise ValueError("The layer is being explained, and its edge mask "
                         "would be lost. Call 'clear_masks' first")
    held = dict(chain(conv.named_modules(), conv.named_parameters(),
                      conv.named_buffers()))
    if added := sorted(held.keys() - {*PARTS, 'lin.weight', 'bias'}):
        raise ValueError(f"The layer also holds {added}, which would be lost. "
                         f"Remove them first")
