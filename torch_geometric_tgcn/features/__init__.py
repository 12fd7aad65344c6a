"""Node features that are mostly zeros."""
from .entries import Entries, drop, sparse_linear
from .tensor import FeatureTensor, from_rows, sparse_layout

__all__ = ['Entries', 'FeatureTensor', 'drop', 'from_rows', 'sparse_layout',
           'sparse_linear']
