"""The layers and models."""
from .conv import (
    AdaptiveTaylorConv,
    FullTaylorConv,
    NodeTaylorConv,
    SharedTaylorConv,
    TaylorConv,
    TaylorLayer,
    TaylorProp,
)
from .convert import convert_gcn
from .dropout import Dropout
from .linear import SparseInputLinear
from .models import TaylorGCN, TaylorNet

__all__ = [
    'AdaptiveTaylorConv',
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
