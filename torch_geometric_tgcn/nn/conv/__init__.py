"""The layers: one in each file, over :class:`TaylorLayer`."""
# ruff: noqa: F401
from .adaptive_taylor_conv import AdaptiveTaylorConv
from .base import TaylorLayer
from .full_taylor_conv import FullTaylorConv
from .node_taylor_conv import NodeTaylorConv
from .shared_taylor_conv import SharedTaylorConv
from .taylor_conv import TaylorConv, convert_gcn
from .taylor_prop import TaylorProp
