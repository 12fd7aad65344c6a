"""Sparse LU factors, and what they cost."""
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import splu

Solve = Callable[[np.ndarray], np.ndarray]


def diagonal_matrix(values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(
        sparse.diags(values, shape=(len(values), ) * 2, dtype=np.float64))


def shifted(matrix: sparse.csr_array, shift: float) -> sparse.csr_array:
    return matrix - diagonal_matrix(np.full(matrix.shape[0], shift))


def factor_cost(matrix: sparse.csr_array) -> float:
    """Estimates the products that :func:`factorise` takes.

    The width of a component's band is about that of a cut through it, and
    elimination makes a cut a dense block.
    """
    pattern = shifted(abs(matrix) + abs(matrix.T), -1)
    order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
    place = order.argsort()
    width = place - np.minimum.reduceat(place[pattern.indices],
                                        pattern.indptr[:-1])
    _, component = connected_components(pattern, directed=False)
    return ((np.bincount(component, width) / np.bincount(component))**3).sum()


def factorise(matrix: sparse.csr_array) -> tuple[Solve, float]:
    """A solver by LU factors, and the number of pivots that are not positive.

    No rows are swapped. So for a symmetric matrix, that is the number of such
    eigenvalues (Sylvester's law of inertia). It is infinite, and the solver
    of no use, if a pivot is 0.
    """
    try:
        factors = splu(matrix.tocsc(), 'MMD_AT_PLUS_A', diag_pivot_thresh=0,
                       options={'SymmetricMode': True})
    except RuntimeError as error:
        if 'singular' not in str(error):
            raise
        return np.copy, np.inf
    if (factors.perm_r != factors.perm_c).any():
        return np.copy, np.inf
    return factors.solve, int((~(factors.U.diagonal() > 0)).sum())
