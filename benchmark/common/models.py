"""Builds a model by its name."""
import inspect
from typing import Any

import torch
from torch_geometric.data import Data

import torch_geometric_tgcn as tgcn

from . import peers, tasks, user_model
from .settings import Settings

CONVS = {
    'type1': tgcn.TaylorConv,
    'type2': tgcn.NodeTaylorConv,
    'type3': tgcn.SharedTaylorConv,
    'type4': tgcn.FullTaylorConv,
    'adaptive': tgcn.AdaptiveTaylorConv,
}
PEERS = {peer.__name__: peer
         for peer in (peers.gcn, peers.gcn_sparse, peers.sage, peers.gat,
                      peers.gin, peers.appnp, peers.cheb, peers.gcnii,
                      peers.resgcn, peers.mlp)}
MODELS = (*PEERS, *CONVS, 'taylornet', 'deep')
NEED_DENSE_FEATURES = ('gcn', 'cheb')
IGNORE_WEIGHTS = ('sage', 'gat', 'gin', 'mlp')
CENTRE_FEATURES = ('taylornet', 'deep')
# The models that the paper does not have come with settings of their own.
OWN_DEFAULTS = {
    'gcnii': {'layers': 8, 'hidden': 64},
    'resgcn': {'layers': 8, 'hidden': 32, 'dropout': 0.2},
    'taylornet': {'matrix': 'neighbor', 'K': 16, 'hidden': 64, 'dropout': 0.7},
    'deep': {'matrix': 'random_walk', 'layers': 12, 'hidden': 32,
             'dropout': 0.3},
}


def settings_for(dataset: str, model: str, split: str,
                 **changes: Any) -> Settings:
    """The model's default settings, with these changes."""
    return Settings(dataset, model, split,
                    **{**OWN_DEFAULTS.get(model, {}), **changes})


def settings_used(model: str, layers: int) -> set[str]:
    """The settings and options that change this model's result."""
    if model == 'auto':
        return {'metric', 'directed', 'budget'}
    used = {'metric', 'directed', 'prepare_features', 'lr', 'weight_decay',
            'epochs', 'patience'}
    if user_model.is_named_by(model):
        return used
    return used | {name for name, is_used in {
        'dropout': True,
        'layers': model != 'taylornet',
        'hidden': layers > 1 or model in ('gin', *OWN_DEFAULTS),
        'matrix': model not in PEERS,
        'K': model in ('type3', 'type4', 'cheb', 'taylornet'),
        'shift_scale': model in CONVS,
    }.items() if is_used}


def reads_weights(name: str, model: torch.nn.Module) -> bool:
    return (name not in IGNORE_WEIGHTS
            and 'edge_weight' in inspect.signature(model.forward).parameters)


def build(settings: Settings, data: Data) -> torch.nn.Module:
    features, classes = data.x.size(1), tasks.num_outputs(data.y)
    if user_model.is_named_by(settings.model):
        return user_model.build(settings.model, features, classes)
    if settings.model in PEERS:
        return PEERS[settings.model](settings, features, classes)

    options = settings.model_options
    if settings.model == 'taylornet':
        return tgcn.TaylorNet(features, settings.hidden, classes, settings.K,
                              dropout=settings.dropout,
                              matrix=settings.matrix, **options)
    if settings.model == 'deep':
        return tgcn.DeepTaylorNet(features, settings.hidden, classes,
                                  num_layers=settings.layers,
                                  dropout=settings.dropout,
                                  matrix=settings.matrix, **options)
    if settings.model == 'type2':
        options['num_nodes'] = data.num_nodes
    if settings.model in ('type3', 'type4'):
        options['K'] = settings.K
    return tgcn.TaylorGCN(features, settings.hidden, settings.layers, classes,
                          conv=CONVS[settings.model], matrix=settings.matrix,
                          shift_scale=settings.shift_scale,
                          dropout=settings.dropout,
                          input_dropout=settings.dropout, **options)
