"""The representing matrices as PyG transforms, and those for large graphs."""
from ..matrices import (
    MATRIX_NAMES,
    AdjacencyMatrix,
    GCNMatrix,
    LaplacianMatrix,
    NeighborMatrix,
    PageRankMatrix,
    RandomWalkMatrix,
    RepresentingMatrix,
)
from ..powers import Powers
from .rescale_sampled import RescaleSampled
from .sparse_features import SparseFeatures

__all__ = [
    'MATRIX_NAMES',
    'AdjacencyMatrix',
    'GCNMatrix',
    'LaplacianMatrix',
    'NeighborMatrix',
    'PageRankMatrix',
    'Powers',
    'RandomWalkMatrix',
    'RepresentingMatrix',
    'RescaleSampled',
    'SparseFeatures',
]
