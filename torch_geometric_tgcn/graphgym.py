"""Importing this module registers the layers and their options in GraphGym.

Set ``gnn.layer_type`` to a key of :data:`LAYERS`, and options under ``tgcn``.
"""
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.layer import LayerConfig

from . import nn
from .matrices.writer import refuse_second_normalisation

try:
    from yacs.config import CfgNode
except ImportError as error:
    raise ImportError("GraphGym needs more packages. Install "
                      "'torch_geometric_tgcn[graphgym]'") from error

LAYERS: dict[str, type[nn.TaylorLayer]] = {
    layer.__name__.lower(): layer
    for layer in (nn.TaylorConv, nn.NodeTaylorConv, nn.SharedTaylorConv,
                  nn.FullTaylorConv, nn.AdaptiveTaylorConv, nn.TaylorProp)
}


def set_tgcn_config(config: CfgNode) -> None:
    config.tgcn = CfgNode({
        'matrix': 'gcn',
        'normalize': True,
        'K': 2,
        'shift': 0.0,
        'train_shift': True,
        'shift_scale': 0.1,
        'num_nodes': 0,
    })


class GraphGymLayer(torch.nn.Module):
    """Builds the layer that ``cfg.tgcn`` describes, and calls it on a batch.
    """
    def __init__(self, layer: type[nn.TaylorLayer], layer_config: LayerConfig,
                 **kwargs: Any) -> None:
        super().__init__()
        self.model = _build(layer, layer_config)

    def forward(self, batch: Data) -> Data:
        refuse_second_normalisation(self.model, batch,
                                    "GraphGym (see 'tgcn.normalize')")
        inputs = {}
        if getattr(self.model, 'num_nodes', None) is not None:
            inputs['n_id'] = batch.get('n_id')
        elif isinstance(self.model, nn.AdaptiveTaylorConv):
            inputs['degree'] = batch.get('degree')
        batch.x = self.model(batch.x, batch.edge_index,
                             batch.get('edge_weight'), **inputs)
        return batch


def _build(layer: Callable[..., nn.TaylorLayer],
           config: LayerConfig) -> nn.TaylorLayer:
    tgcn = cfg.tgcn
    options = {
        key: tgcn[key]
        for key in ('matrix', 'normalize', 'shift_scale')
    }
    if layer in (nn.SharedTaylorConv, nn.FullTaylorConv, nn.TaylorProp):
        options['K'] = tgcn.K
    if layer is nn.NodeTaylorConv and not tgcn.num_nodes:
        raise ValueError("'nodetaylorconv' has a shift for each node. Set "
                         "'tgcn.num_nodes' to the size of the graph")
    if tgcn.num_nodes and layer in (nn.NodeTaylorConv, nn.TaylorProp):
        options['num_nodes'] = tgcn.num_nodes
    if 'num_nodes' in options or layer is nn.AdaptiveTaylorConv:
        options.update(beta=tgcn.shift, train_beta=tgcn.train_shift)
    else:
        options.update(alpha=tgcn.shift, train_alpha=tgcn.train_shift)

    if layer is not nn.TaylorProp:
        return layer(config.dim_in, config.dim_out, bias=config.has_bias,
                     **options)
    if config.dim_in != config.dim_out:
        raise ValueError(
            f"'taylorprop' has no weights to turn {config.dim_in} features "
            f"into {config.dim_out}. Set 'gnn.layers_pre_mp' to 1 or more")
    return layer(**options)


def _register(registry: dict[str, Any], name: str, value: Any) -> None:
    # GraphGym refuses a repeated name, even when a reload repeats our own.
    known = registry.get(name)
    if getattr(getattr(known, 'func', known), '__module__', '') == __name__:
        del registry[name]
    register.register_base(registry, name, value)


for _name, _layer in LAYERS.items():
    _register(register.layer_dict, _name, partial(GraphGymLayer, _layer))
_register(register.config_dict, 'tgcn', set_tgcn_config)
if 'tgcn' not in cfg:  # GraphGym filled its configuration before this import.
    set_tgcn_config(cfg)
