"""The largest magnitude of a sparse matrix's eigenvalues."""
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackError, eigs

from .factors import diagonal_matrix, factor_cost, factorise, shifted
from .solvers import lowest_eigenpairs, spectrum_bounds

DENSE_NODES = 1000


def symmetric_radius(matrix: sparse.csr_array) -> float:
    low, high = spectrum_bounds(matrix)
    radius = 0.0
    for bound, sign in sorted([(-low, 1), (high, -1)], reverse=True):
        if bound > radius:
            values, _ = lowest_eigenpairs(sign * matrix, 1, tol=1e-10)
            radius = max(radius, -values[0])
    return radius


def directed_radius(matrix: sparse.csr_array) -> float:
    # Entries between strong components leave the spectrum as it is, but make
    # the solvers mistake rounding errors for eigenvalues.
    _, component = connected_components(matrix, connection='strong')
    diagonal, links = matrix.diagonal(), matrix.tocoo(copy=True)
    links.data[(component[links.row] != component[links.col])
               | (links.row == links.col)] = 0
    links.eliminate_zeros()
    if links.nnz == 0:
        return abs(diagonal).max()

    bound = None
    if factor_cost(links.tocsr()) <= 100 * links.nnz:
        bound, links = _perron_root(links, abs(diagonal), component)
        if min(links.data.min(), diagonal.min()) >= 0:
            return bound
    matrix = links.tocsr() + diagonal_matrix(diagonal)
    if len(diagonal) <= DENSE_NODES:
        return abs(np.linalg.eigvals(matrix.toarray())).max()

    options = {'v0': np.random.default_rng(0).standard_normal(len(diagonal)),
               'tol': 1e-9, 'return_eigenvectors': False}
    if bound is not None:  # On a long cycle, they crowd just below the bound.
        with suppress(ArpackError):
            nearest = abs(eigs(matrix, 1, sigma=bound * (1 + 1e-9), maxiter=20,
                               **options)[0])
            if nearest >= bound * (1 - 1e-5):
                return nearest
    try:
        return abs(eigs(matrix, 1, ncv=60, maxiter=300, **options)[0])
    except ArpackError as error:
        raise ValueError(
            "The largest eigenvalues of this directed graph lie too close for "
            "the sparse solver. The largest absolute row sum bounds them"
        ) from error


def _perron_root(links: sparse.coo_array, diagonal: np.ndarray,
                 component: np.ndarray) -> tuple[float, sparse.coo_array]:
    """The radius of ``abs(links) + diagonal``, and the links, balanced.

    A number exceeds it just if the matrix, taken from that number, has
    positive pivots. Along a cycle these multiply the weights, so each trial
    first evens those out, by a scaling that keeps the eigenvalues.
    """
    identity = diagonal_matrix(np.ones(len(diagonal)))
    gaps = identity[links.col] - identity[links.row]
    anchors = np.zeros(len(diagonal))
    anchors[np.unique(component, return_index=True)[1]] = 1
    fit, _ = factorise(gaps.T @ gaps + diagonal_matrix(anchors))

    sums = abs(links).sum(axis=1) + diagonal
    low, high = max(sums.min(), diagonal.max()), sums.max()
    balanced = links.copy()
    while high - low > 1e-12 * high:
        middle = (low + high) / 2
        logs = np.log(abs(links.data) / (middle - diagonal[links.row]))
        balanced.data = links.data * np.exp(-(gaps @ fit(gaps.T @ logs)))
        trial = abs(balanced).tocsr() + diagonal_matrix(diagonal)
        _, count_above = factorise(-shifted(trial, middle))
        low, high = (middle, high) if count_above() else (low, middle)
    return high, balanced
