"""The layers and models."""
from ..propagation import Dropout, SparseInputLinear
from .adaptive_taylor_conv import AdaptiveTaylorConv
from .base import TaylorLayer
from .convert import convert_gcn
from .full_taylor_conv import FullTaylorConv
from .node_taylor_conv import NodeTaylorConv
from .shared_taylor_conv import SharedTaylorConv
from .taylor_conv import TaylorConv
from .taylor_gcn import TaylorGCN
from .taylor_net import TaylorNet
from .taylor_prop import TaylorProp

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
