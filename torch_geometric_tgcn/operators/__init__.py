"""P on one graph, as an object that multiplies node features."""
from .base import Operator
from .build import edge_operator, graph_operator, has_kernels, row_operator
from .source import Source

__all__ = [
    'Operator',
    'Source',
    'edge_operator',
    'graph_operator',
    'has_kernels',
    'row_operator',
]
