"""The layers and models."""
from .conv import (
    AdaptiveTaylorConv,
    FullTaylorConv,
    NodeTaylorConv,
    SharedTaylorConv,
    TaylorConv,
    TaylorLayer,
    TaylorProp,
    convert_gcn,
)
from .dropout import Dropout
from .linear import SparseInputLinear
from .models import DeepTaylorNet, TaylorGCN, TaylorNet

__all__ = [
    'AdaptiveTaylorConv',
    'DeepTaylorNet',
    'Dropout',
    'FullTaylorConv',
    'NodeTaylorConv',
    'SharedTaylorConv',
    'SparseInputLinear',
    'TaylorConv',
    'TaylorGCN',
    'TaylorLayer',
    'TaylorNet',
    'TaylorProp',
    'convert_gcn',
]
