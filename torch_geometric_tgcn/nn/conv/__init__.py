"""The layers: one in each file, over :class:`TaylorLayer`."""
from .adaptive_taylor_conv import AdaptiveTaylorConv
from .base import TaylorLayer
from .full_taylor_conv import FullTaylorConv
from .node_taylor_conv import NodeTaylorConv
from .shared_taylor_conv import SharedTaylorConv
from .taylor_conv import TaylorConv
from .taylor_prop import TaylorProp

__all__ = [
    'AdaptiveTaylorConv',
    'FullTaylorConv',
    'NodeTaylorConv',
    'SharedTaylorConv',
    'TaylorConv',
    'TaylorLayer',
    'TaylorProp',
]
