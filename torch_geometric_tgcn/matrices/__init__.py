"""What P is: from any PyG graph input to edge weights and a diagonal."""
# ruff: noqa: F401
from .base import RepresentingMatrix
from .builtin import (
    AdjacencyMatrix,
    GCNMatrix,
    LaplacianMatrix,
    NeighborMatrix,
    RandomWalkMatrix,
)
from .pagerank import PageRankMatrix, sparse_part
from .resolver import MATRIX_NAMES, is_built_in, resolve_matrix
