"""Eigenvalues of sparse symmetric matrices."""
import numpy as np
import torch
from scipy import sparse

from .inverse import MAX_COST, ShiftedInverse, largest_eigenvalue, shifted

DENSE_NODES = 300
BATCH = 32
MAX_STEPS = 1000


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
        return max(low, first - margin), min(high, last + margin)

    for _ in range(2):  # The error is a share of the bounds that it starts at.
        first = high - largest_eigenvalue(-shifted(matrix, high), 1e-4)
        last = low + largest_eigenvalue(shifted(matrix, low), 1e-4)
        margin = 2e-3 * (last - first) + 2e-4 * (high - low)
        low, high = max(low, first - margin), min(high, last + margin)
        if high - low < 1.01 * (last - first):
            break
    return low, high


def lowest_eigenpairs(matrix: sparse.csr_array, k: int,
                      tol: float = 1e-13) -> tuple[np.ndarray, np.ndarray]:
    """The k lowest eigenvalues with their multiplicities, and their vectors.

    A residual is within ``tol`` of the largest absolute row sum.
    """
    size = matrix.shape[0]
    if size <= DENSE_NODES or 4 * k > size:
        every = torch.linalg.eigh(torch.from_numpy(matrix.toarray()))
        return every.eigenvalues[:k].numpy(), every.eigenvectors[:, :k].numpy()

    low, high = disc_bounds(matrix)
    if low == high:
        return np.full(k, low), np.eye(size, k)
    norm = max(-low, high)
    matrix = matrix / norm
    inverse = ShiftedInverse(matrix, low / norm - tol,
                             min(100 * matrix.nnz, MAX_COST))
    values, vectors = np.empty(k), np.empty((size, k), order='F')
    for start in range(0, k, BATCH):
        batch = slice(start, start + BATCH)
        values[batch], vectors[:, batch], inverse = _next_eigenpairs(
            matrix, vectors[:, :start], min(BATCH, k - start), inverse, tol)
    return norm * values, vectors


def _next_eigenpairs(
        matrix: sparse.csr_array, known: np.ndarray, count: int,
        inverse: ShiftedInverse,
        tol: float) -> tuple[np.ndarray, np.ndarray, ShiftedInverse]:
    """The lowest pairs beside the known ones, by Knyazev's LOBPCG.

    Unlike Lanczos, a block finds each copy of a repeated eigenvalue. Unlike
    SciPy's, this one moves its preconditioner's shift up to the eigenvalues
    that it seeks, which parts those that crowd, as on a long path.
    """
    size = count + 2 + count // 3  # Spare vectors widen the gap to the rest.
    start = np.random.default_rng(known.shape[1]).standard_normal(
        (matrix.shape[0], size))
    basis, last_error, is_stuck = _orthonormal(start, known), np.inf, False
    for step in range(1, MAX_STEPS + 1):
        values, mix = np.linalg.eigh(basis.T @ (matrix @ basis))
        values, mix = values[:size], mix[:, :size]
        vectors = basis @ mix
        residuals = matrix @ vectors - vectors * values
        if known.size:
            residuals -= known @ (known.T @ residuals)
        errors = np.linalg.norm(residuals, axis=0)
        is_open = errors > tol
        if not is_open[:count].any():
            return values[:count], vectors[:, :count], inverse

        if step % 3 == 0:
            first = int(is_open.argmax())
            reach = errors[first] + (values[-1] - values[first]) / 4 + tol
            # The longer the steps take, the more the factors may cost.
            budget = min((10 + step**2 / 20) * matrix.nnz * size, MAX_COST)
            if not 0 <= values[first] - inverse.shift <= 4 * reach:
                closer = ShiftedInverse(matrix, values[first] - reach, budget)
                if closer.num_below <= known.shape[1] + first:
                    inverse = closer
            if 0 < inverse.cost <= budget:
                inverse = ShiftedInverse(matrix, inverse.shift, budget)

        error = errors[:count].max()
        is_stuck = (error < 0.97 * last_error
                    if is_stuck else last_error < error < 1e-7)
        last_error = error
        if is_stuck:
            # In a cluster wider than the block, rounding hides the last digits
            # from the Ritz values. Plain inverse iteration finds them, and
            # goes on for as long as it gains.
            vectors[:, is_open] -= inverse(residuals[:, is_open])
            basis = np.linalg.qr(vectors - known @ (known.T @ vectors))[0]
            continue
        moves = basis[:, size:] @ mix[size:, is_open]
        search = np.hstack([inverse(residuals[:, is_open]), moves])
        basis = np.hstack([vectors, _orthonormal(search, known, vectors)])
    raise ValueError(
        "The eigenvalues lie too close for the sparse solver, as when weights "
        "near 0 almost cut a large, well-connected graph. Drop those edges, or"
        " use 'chebyshev_filter', which needs no eigenvectors")


def _orthonormal(block: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """A basis of what the block adds to the orthonormal others."""
    for _ in range(2):  # The second pass removes the first one's rounding.
        for other in others:
            if other.size:
                block -= other @ (other.T @ block)
        gram = block.T @ block
        lengths = np.sqrt(gram.diagonal())
        lengths[lengths == 0] = 1
        sizes, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
        keep = sizes > 1e-12
        block = block @ (axes[:, keep] / np.outer(lengths, sizes[keep]**0.5))
    return block
