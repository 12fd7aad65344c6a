"""Node features that are mostly zeros."""
# ruff: noqa: F401
from . import shortcuts
from .entries import Entries, drop, sparse_linear, with_values
from .tensor import FeatureTensor, from_rows, sparse_layout
