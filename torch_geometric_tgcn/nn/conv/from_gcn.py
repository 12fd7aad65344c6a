"""Builds a layer that computes what a ``GCNConv`` does."""
import copy
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GCNConv, Linear

from ...compat import has_any_hooks


def from_gcn(cls: Any, conv: GCNConv, share: bool, **kwargs: Any) -> Any:
    _check_convertible(conv, kwargs)
    weight = conv.lin.weight
    improved = bool(conv.improved and conv.add_self_loops)
    with torch.random.fork_rng(devices=[]), torch.device('cpu'):
        layer = cls(-1 if is_lazy(weight) else weight.size(1),
                    conv.out_channels, improved, conv.cached,
                    conv.add_self_loops, conv.normalize, conv.bias is not None,
                    aggr=conv.aggr, flow=conv.flow, node_dim=conv.node_dim,
                    decomposed_layers=conv.decomposed_layers, **kwargs)
    layer.to(weight.device, weight.dtype).train(conv.training)
    if not is_lazy(weight):
        layer.lin.weight = weight if share else copy.deepcopy(weight)
    layer.bias = conv.bias if share else copy.deepcopy(conv.bias)
    layer.improved, layer.gcnconv_loops = conv.improved, True
    return layer


def _check_convertible(conv: GCNConv, options: dict[str, Any]) -> None:
    if type(conv) is not GCNConv or type(conv.lin) is not Linear:
        raise TypeError(
            f"Only a plain 'GCNConv' can be converted: '{type(conv).__name__}'"
            f" or its 'lin' may compute something else. Build a 'TaylorConv' "
            f"and load the weights with 'strict=False'")
    unknown = sorted(set(options) - {'train_alpha', 'shift_scale'})
    if unknown:
        raise ValueError(f"{unknown} would change the outputs. Only "
                         f"'train_alpha' and 'shift_scale' can be set")
    modules = [conv] if is_lazy(conv.lin.weight) else [conv, conv.lin]
    if any(map(has_any_hooks, modules)):
        raise ValueError("The 'GCNConv' has hooks, which would be lost. "
                         "Remove them, and register them on the new layer")
