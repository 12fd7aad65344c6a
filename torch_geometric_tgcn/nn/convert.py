"""Turns trained ``GCNConv`` layers into ``TaylorConv`` layers."""
import copy
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GCNConv, Linear

from .taylor_conv import TaylorConv


def convert_gcn(model: torch.nn.Module, **kwargs: Any) -> torch.nn.Module:
    """Replaces every :class:`~torch_geometric.nn.conv.GCNConv` in a model.

    It changes the model in place and returns it, with the same outputs. The
    weights stay the same objects. Make a new optimizer to train ``alpha``
    too. If one layer cannot be converted, it raises and changes nothing.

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
    for parent in list(model.modules()):
        # `named_children` would skip the second name of a shared layer.
        for name, child in list(parent._modules.items()):
            if child in converted:
                parent._modules[name] = converted[child]
    return converted.get(model, model)


def from_gcn(cls: type[TaylorConv], conv: GCNConv, share: bool,
             **kwargs: Any) -> TaylorConv:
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
    if conv.add_self_loops:
        layer._gcnconv_loop_weight = 2 if improved else 1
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
    if any(hooks for module in modules for name, hooks in vars(module).items()
           if name.endswith('_hooks')):
        raise ValueError("The 'GCNConv' has hooks, which would be lost. "
                         "Remove them, and register them on the new layer")
