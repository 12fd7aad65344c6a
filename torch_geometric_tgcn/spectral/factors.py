"""Sparse LU factors, and what they cost."""
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import spilu, splu

Solve = Callable[[np.ndarray], np.ndarray]
OPTIONS = {'diag_pivot_thresh': 0, 'relax': 1, 'panel_size': 4,
           'options': {'SymmetricMode': True}}


def diagonal_matrix(values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(
        sparse.diags(values, shape=(len(values), ) * 2, dtype=np.float64))


def shifted(matrix: sparse.csr_array, shift: float) -> sparse.csr_array:
    return matrix - diagonal_matrix(np.full(matrix.shape[0], shift))


def factor_cost(matrix: sparse.csr_array) -> float:
    """Estimates the multiplications of :func:`factorise`, divided by 100."""
    pattern, is_hub = _cut_hubs(matrix)
    place = reverse_cuthill_mckee(pattern, symmetric_mode=True).argsort()
    first = np.minimum.reduceat(place[pattern.indices], pattern.indptr[:-1])
    _, component = connected_components(pattern, directed=False)
    size = np.bincount(component)
    width = np.bincount(component, place - first) / size + is_hub.sum()
    # A separator as wide as the band becomes a dense block. At worst, the
    # whole band fills in.
    return width**2 @ np.minimum(width, size / 100)


def factorise(matrix: sparse.csr_array) -> tuple[Solve, Callable[[], float]]:
    """A solver by LU factors, and a counter of pivots that are not positive.

    No rows are swapped, so a symmetric matrix has as many such eigenvalues.
    Counting copies the factors, and gives infinity if a pivot is 0.
    """
    pattern, is_hub = _cut_hubs(matrix)
    # SciPy gives an ordering only with factors, so these drop every entry.
    empty = spilu(pattern.T, np.inf, permc_spec='MMD_AT_PLUS_A', **OPTIONS)
    place = (order := np.lexsort((empty.perm_c, is_hub))).argsort()
    try:
        lu = splu(matrix[order][:, order].tocsc(), 'NATURAL', **OPTIONS)
    except RuntimeError as error:
        if 'singular' not in str(error):
            raise
        return np.copy, lambda: np.inf
    return lambda x: lu.solve(x[order])[place], lambda: np.where(
        lu.perm_r == lu.perm_c, ~(lu.U.diagonal() > 0), np.inf).sum()


def _cut_hubs(matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """The pattern without hubs, as orderings are quadratic in a degree."""
    pattern = (matrix != 0) + (matrix.T != 0)
    is_hub = pattern.sum(axis=1) > pattern.nnz**0.5
    keep = diagonal_matrix(~is_hub)
    return shifted(keep @ pattern @ keep, -len(is_hub)), is_hub
