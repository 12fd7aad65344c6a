"""Builds a model by its name."""
import torch
from torch_geometric.data import Data

import torch_geometric_tgcn as tgcn

from . import peers
from .settings import Settings

CONVS = {
    'type1': tgcn.TaylorConv,
    'type2': tgcn.NodeTaylorConv,
    'type3': tgcn.SharedTaylorConv,
    'type4': tgcn.FullTaylorConv,
    'adaptive': tgcn.AdaptiveTaylorConv,
}
PEERS = {
    'gcn': peers.gcn,
    'gcn_sparse': peers.gcn_sparse,
    'gat': peers.gat,
    'gin': peers.gin,
    'appnp': peers.appnp,
}
MODELS = (*PEERS, *CONVS)


def build(settings: Settings, data: Data) -> torch.nn.Module:
    features, classes = data.x.size(1), int(data.y.max()) + 1
    if settings.model in PEERS:
        return PEERS[settings.model](settings, features, classes)

    options = dict(settings.options)
    if settings.model == 'type2':
        options['num_nodes'] = data.num_nodes
    if settings.model in ('type3', 'type4'):
        options['K'] = settings.K
    return tgcn.TaylorGCN(features, settings.hidden, settings.layers, classes,
                          conv=CONVS[settings.model], matrix=settings.matrix,
                          shift_scale=settings.shift_scale,
                          dropout=settings.dropout,
                          input_dropout=settings.dropout, **options)
