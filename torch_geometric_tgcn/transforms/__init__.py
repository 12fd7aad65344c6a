"""The representing matrices as PyG transforms."""
from ..matrices import (
    MATRIX_NAMES,
    AdjacencyMatrix,
    GCNMatrix,
    LaplacianMatrix,
    PageRankMatrix,
    RandomWalkMatrix,
    RepresentingMatrix,
)

__all__ = [
    'MATRIX_NAMES',
    'AdjacencyMatrix',
    'GCNMatrix',
    'LaplacianMatrix',
    'PageRankMatrix',
    'RandomWalkMatrix',
    'RepresentingMatrix',
]
