"""Eigenvalues of sparse symmetric matrices."""
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

DENSE_NODES = 300


def disc_bounds(matrix: sparse.csr_array) -> tuple[float, float]:
    """Gershgorin's interval, which holds every eigenvalue."""
    diagonal = matrix.diagonal()
    radius = abs(matrix).sum(axis=1) - abs(diagonal)
    return float((diagonal - radius).min()), float((diagonal + radius).max())


def spectrum_bounds(matrix: sparse.csr_array) -> tuple[float, float]:
    """An interval that holds the spectrum, with under 1% to spare."""
    low, high = disc_bounds(matrix)
    if low == high:
        return low, high
    if matrix.shape[0] <= DENSE_NODES:
        first, *_, last = np.linalg.eigvalsh(matrix.toarray())
        margin = 1e-9 * (last - first)
    else:
        first = high - _largest(_shifted(-matrix, high), 1, 1e-4)[0][0]
        last = low + _largest(_shifted(matrix, -low), 1, 1e-4)[0][0]
        margin = 2e-3 * (last - first) + 2e-4 * (high - low)
    return max(low, float(first - margin)), min(high, float(last + margin))


def top_eigenpairs(matrix: sparse.csr_array,
                   k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k largest eigenvalues with their multiplicities, and their vectors.
    """
    low, high = disc_bounds(matrix)
    if low == high:
        return np.full(k, low), np.eye(matrix.shape[0], k)
    # Every eigenvalue becomes positive, so that a deflated one is the least.
    offset = 0.01 * (high - low) - low
    shifted = _shifted(matrix, offset)
    values, vectors = _largest(shifted, k, 0)

    # Lanczos may find a repeated eigenvalue only once, and each component of
    # a graph repeats one. So search the rest until it holds nothing larger.
    for attempt in range(1, k + 1):
        more, others = _largest(_deflated(shifted, vectors), min(k, 8), 0,
                                seed=attempt)
        if more.max() <= values.min() + 1e-11 * (high - low):
            break
        values = np.concatenate([values, more])
        keep = values.argsort()[-k:]
        values, vectors = values[keep], np.hstack([vectors, others])[:, keep]
    return values - offset, vectors


def _shifted(matrix: sparse.csr_array, shift: float) -> LinearOperator:
    return LinearOperator(matrix.shape, lambda v: matrix @ v + shift * v,
                          dtype=np.float64)


def _deflated(operator: LinearOperator, vectors: np.ndarray) -> LinearOperator:
    def project(v: np.ndarray) -> np.ndarray:
        return v - vectors @ (vectors.T @ v)

    return LinearOperator(operator.shape,
                          lambda v: project(operator @ project(v)),
                          dtype=np.float64)


def _largest(operator: LinearOperator, k: int, tol: float,
             seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    size = operator.shape[0]
    start = np.random.default_rng(seed).standard_normal(size)
    return eigsh(operator, k, which='LA', tol=tol, v0=start,
                 ncv=min(size, max(2 * k + 1, 40)))
