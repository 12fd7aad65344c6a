"""From a layer's options to one matrix, and from a matrix to its name."""
import copy
from collections.abc import Callable
from functools import partial
from inspect import ismethod

import numpy as np
import torch
import xxhash
from torch import Tensor

from .base import RepresentingMatrix
from .builtin import (
    AdjacencyMatrix,
    GCNMatrix,
    LaplacianMatrix,
    NeighborMatrix,
    RandomWalkMatrix,
)
from .pagerank import PageRankMatrix, WalkMatrix

# Stands for an option whose name does not tell its value.
UNNAMED = '<unnamed>'
_FACTORIES: dict[str, Callable[[], RepresentingMatrix]] = {
    'gcn': GCNMatrix,
    'adjacency': AdjacencyMatrix,
    'random_walk': RandomWalkMatrix,
    'neighbor': NeighborMatrix,
    'pagerank': PageRankMatrix,
    'laplacian': LaplacianMatrix,
    'normalized_laplacian': lambda: LaplacianMatrix(normalized=True),
}
_BUILT_IN = (GCNMatrix, AdjacencyMatrix, RandomWalkMatrix, PageRankMatrix,
             LaplacianMatrix, NeighborMatrix, WalkMatrix)

MATRIX_NAMES = tuple(_FACTORIES)


def is_built_in(matrix: torch.nn.Module) -> bool:
    """Whether the matrix depends on the graph and its ``repr`` alone.

    The cache then knows it by that ``repr``, which has to show every option.
    """
    return type(matrix) in _BUILT_IN


def resolve_matrix(matrix: str | RepresentingMatrix, normalize: bool = True,
                   improved: bool = False,
                   add_self_loops: bool | None = None) -> RepresentingMatrix:
    label = None
    if not normalize:
        if matrix != 'gcn':
            raise ValueError(
                f"'normalize=False' takes the given edge weights as the "
                f"matrix, so 'matrix={matrix!r}' would be ignored. Drop one "
                f"of the two")
        matrix, label = 'adjacency', "'normalize=False'"
    if isinstance(matrix, str) and matrix in _FACTORIES:
        matrix = _FACTORIES[matrix]()
    if not isinstance(matrix, RepresentingMatrix):
        raise ValueError(f"Unknown matrix {matrix!r}. Choose one of "
                         f"{', '.join(MATRIX_NAMES)}, or pass an instance of "
                         f"'RepresentingMatrix'")
    if not improved and add_self_loops is None:
        return matrix

    gcn = matrix.walk if type(matrix) is PageRankMatrix else matrix
    if type(gcn) is GCNMatrix or type(gcn) is WalkMatrix:
        if add_self_loops and not gcn.add_self_loops:
            raise ValueError(f"'add_self_loops=True' contradicts {gcn}. Drop "
                             f"one of the two")
        improved = improved or gcn.improved
        if add_self_loops is None:
            add_self_loops = gcn.add_self_loops
    return with_loops(matrix, improved, bool(add_self_loops), label)


def with_loops(matrix: RepresentingMatrix, improved: bool,
               add_self_loops: bool,
               label: str | None = None) -> RepresentingMatrix:
    """The matrix with these options in place of its own."""
    if type(matrix) is GCNMatrix:
        return GCNMatrix(improved, add_self_loops)
    if type(matrix) is PageRankMatrix:
        matrix = copy.deepcopy(matrix)
        matrix.walk = WalkMatrix(improved, add_self_loops)
    elif improved or add_self_loops:
        option = 'improved' if improved else 'add_self_loops'
        raise ValueError(f"'{option}=True' would be ignored: the layer adds "
                         f"no self loops with {label or matrix}. Drop the "
                         f"option, or use the matrix 'gcn' or 'pagerank'")
    elif not is_built_in(matrix):
        raise ValueError(f"'add_self_loops=False' would be ignored: {matrix} "
                         f"decides on its own self loops. Drop the option")
    return matrix


def matrix_name(matrix: torch.nn.Module) -> str:
    """Equal for equal matrices. Files hold it, so it must not change."""
    if is_built_in(matrix):
        return repr(matrix)
    # The `repr` of a user's matrix need not show its options.
    options = {
        **{key: value for key, value in vars(matrix).items()
           if key not in vars(torch.nn.Module())},
        **dict(matrix.named_children()),
        **dict(matrix.named_buffers(recurse=False)),
        **dict(matrix.named_parameters(recurse=False)),
    }
    listed = ', '.join(f'{key}={_value_name(options[key])}'
                       for key in sorted(options))
    return f'{type(matrix).__name__}({listed})'


def _value_name(value: object) -> str:
    if isinstance(value, torch.nn.Module):
        return matrix_name(value)
    if isinstance(value, Tensor):
        value = value.detach().to('cpu', torch.float64).numpy()
    if isinstance(value, np.ndarray):
        return f'tensor:{xxhash.xxh3_64_hexdigest(value.tobytes())}'
    if isinstance(value, partial):
        value = (value.func, value.args, value.keywords)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value_name, value))}]"
    if isinstance(value, str):
        return repr(value)
    name = getattr(value, '__qualname__', repr(value))
    # A lambda, a closure and a plain object all have a '<' there.
    return UNNAMED if '<' in name or ismethod(value) else name
