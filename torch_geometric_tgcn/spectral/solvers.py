"""Eigenvalues of sparse symmetric matrices, by SciPy's solvers."""
import warnings

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh, lobpcg

from .factors import Solve, diagonal_matrix, factor_cost, factorise, shifted

Eigenpairs = tuple[np.ndarray, np.ndarray]

DENSE_NODES = 300
BATCH = 32
MAX_STEPS = 2000
RESTART_STEPS = 30
MAX_COST = 1e10  # Factors of a few gigabytes.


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

    rng = np.random.default_rng(0)
    for _ in range(2):  # The error is a share of the bounds that it starts at.
        first = high - _largest_eigenpair(-shifted(matrix, high), 1e-4, rng)[0]
        last = low + _largest_eigenpair(shifted(matrix, low), 1e-4, rng)[0]
        margin = 2e-3 * (last - first) + 2e-4 * (high - low)
        low, high = max(low, first - margin), min(high, last + margin)
        if high - low < 1.01 * (last - first):
            break
    return low, high


def lowest_eigenpairs(matrix: sparse.csr_array, k: int,
                      tol: float = 1e-13) -> Eigenpairs:
    """The k lowest eigenvalues with their multiplicities, and their vectors.

    A residual is within about ``tol`` of the largest absolute row sum.
    """
    if _suits_dense(matrix, k):
        return _dense(matrix, k)

    # Components are solved apart, as they repeat eigenvalues. Small ones are
    # grouped, to save calls.
    _, component = connected_components(matrix, directed=False)
    sizes = np.bincount(component)
    group = np.where(sizes[component] > 64, -1 - component,
                     sizes.cumsum()[component] // 64)
    order = group.argsort(kind='stable')
    matrix = matrix[order][:, order]
    values, columns, start = [], [], 0
    for size in np.unique(group, return_counts=True)[1]:
        rows, start = slice(start, start + size), start + size
        part = matrix[rows, rows]
        found, block = (_dense(part, k) if _suits_dense(part, k) else
                        _sparse(part, k, tol))
        values += found.tolist()
        columns += [(order[rows], column) for column in block.T.copy()]

    lowest = np.argsort(values, kind='stable')[:k]
    vectors = np.zeros((k, len(order)))
    for vector, index in zip(vectors, lowest, strict=True):
        vector.put(*columns[index])
    return np.take(values, lowest), vectors.T


def _suits_dense(matrix: sparse.csr_array, k: int) -> bool:
    return matrix.shape[0] <= DENSE_NODES or 4 * k > matrix.shape[0]


def _dense(matrix: sparse.csr_array, k: int) -> Eigenpairs:
    every = torch.linalg.eigh(torch.from_numpy(matrix.toarray()))
    return every.eigenvalues[:k].numpy(), every.eigenvectors[:, :k].numpy()


def _sparse(matrix: sparse.csr_array, k: int, tol: float) -> Eigenpairs:
    """Tries LOBPCG for about as long as factors would take, and then those."""
    low, high = disc_bounds(matrix)
    norm = max(-low, high)
    matrix, shift = matrix / norm, low / norm - tol
    cost, steps = factor_cost(matrix), MAX_STEPS
    if cost <= MAX_COST:
        steps = min(steps, int(cost / (300 * matrix.shape[0] * (k + 4))))
    pairs = None
    if steps >= RESTART_STEPS:
        pairs = _lobpcg(matrix, k, shift, tol, steps)
    if pairs is None and cost <= MAX_COST:
        pairs = _shift_invert(matrix, k, shift, tol)
    if pairs is None:
        raise ValueError(
            "The eigenvalues lie too close for the sparse solver, as when "
            "weights near 0 almost cut a large, well-connected graph. Drop "
            "those edges, or use 'chebyshev_filter', which needs no "
            "eigenvectors")
    return norm * pairs[0], pairs[1]


def _shift_invert(matrix: sparse.csr_array, k: int, shift: float, tol: float
                  ) -> Eigenpairs | None:
    """Lanczos on the inverse, from a shift below the spectrum.

    One run can miss copies of a repeated eigenvalue. So it runs again from new
    random vectors, until the lowest eigenvalue left is not among the first k.
    """
    rng, size = np.random.default_rng(0), matrix.shape[0]
    values, known = np.empty(0), np.empty((size, 0))
    solve, _ = factorise(shifted(matrix, shift))
    for _ in range(2 * k + 30):
        inverse = _deflated(solve, known)
        count = min(max(k - len(values), 1), BATCH)
        try:
            _, block = eigsh(inverse, count, which='LA', ncv=2 * count + 20,
                             v0=rng.standard_normal(size), tol=tol / 4,
                             maxiter=5)
        except ArpackError as error:  # It may hold some converged vectors.
            block = getattr(error, 'eigenvectors', np.empty((size, 0)))
        found, block = _converged(matrix, block, known, tol)
        if not found.size:
            # A closer shift parts eigenvalues that crowd, as on a long path.
            # Where they are equal within tol, a rough vector is good enough.
            top, rough = _largest_eigenpair(inverse, 1e-3, rng)
            found, block = _converged(matrix, inverse @ rough, known, tol)
            shift += 0.99 / top - tol
            solve, num_below = factorise(shifted(matrix, shift))
            if num_below > (values < shift).sum():
                break
        if found.size and (values <= found.min() + tol).sum() >= k:
            lowest = values.argsort()[:k]
            return values[lowest], known[:, lowest]
        values, known = np.r_[values, found], np.c_[known, block]
    return None


def _lobpcg(matrix: sparse.csr_array, k: int, shift: float, tol: float,
            steps: int) -> Eigenpairs | None:
    """A block solver, which finds each copy of a repeated eigenvalue.

    Its preconditioner keeps the diagonal and a spanning tree. That has sparse
    factors, and makes up for hubs and long chains.
    """
    rng, size = np.random.default_rng(0), matrix.shape[0]
    values, known = np.empty(0), np.empty((size, 0))
    tree = minimum_spanning_tree(-abs(sparse.triu(matrix, 1))) != 0
    tree = matrix.multiply(tree + tree.T) + diagonal_matrix(matrix.diagonal())
    solve, _ = factorise(shifted(tree, shift - 1e-6))
    while count := min(BATCH, k - len(values)):
        # Spare vectors widen the gap to the other eigenvalues.
        block = rng.standard_normal((size, count + 2 + count // 3))
        operator = _deflated(matrix.dot, known) if known.size else matrix
        steps_left, length, last_error = steps, RESTART_STEPS, np.inf
        while (steps_left := steps_left - length) >= 0:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter('ignore')  # The residuals decide.
                    found, block = lobpcg(
                        operator, block, Y=known if known.size else None,
                        M=solve, tol=tol / 2, maxiter=length, largest=False)
            except ValueError:  # The block has lost its rank.
                return None
            errors = np.linalg.norm(operator @ block - block * found, axis=0)
            if (error := errors[:count].max()) <= tol:
                break
            closer, num_below = factorise(shifted(
                tree, max(shift, found[0] - errors[0]) - np.ptp(found) / 10))
            solve = solve if num_below else closer
            if error > last_error / 2:
                # A short run may gain nothing. In a cluster wider than the
                # block, only Richardson's iteration finds the last digits.
                length *= 2
                smooth = _deflated(solve, np.c_[known, block])
                for _ in range(length // 3):
                    block -= smooth @ (matrix @ block - block * found) / 2
            last_error = error
        else:
            return None
        values = np.r_[values, found[:count]]
        known = np.c_[known, block[:, :count]]
    return values, known


def _largest_eigenpair(matrix: sparse.csr_array | LinearOperator, tol: float,
                       rng: np.random.Generator) -> tuple[float, np.ndarray]:
    (value, ), vector = eigsh(matrix, 1, which='LA', tol=tol, ncv=30,
                              v0=rng.standard_normal(matrix.shape[0]))
    return value, vector


def _converged(matrix: sparse.csr_array, block: np.ndarray, known: np.ndarray,
               tol: float) -> Eigenpairs:
    """The columns that are eigenvectors beside the known ones."""
    block = _project_out(block, known)
    block /= np.linalg.norm(block, axis=0)
    product = _project_out(matrix @ block, known)
    values = (block * product).sum(axis=0)
    keep = np.linalg.norm(product - block * values, axis=0) <= tol
    return values[keep], block[:, keep]


def _deflated(apply: Solve, known: np.ndarray) -> LinearOperator:
    def product(x: np.ndarray) -> np.ndarray:
        return _project_out(apply(_project_out(x, known)), known)

    return LinearOperator((len(known), len(known)), product, matmat=product,
                          dtype=np.float64)


def _project_out(x: np.ndarray, known: np.ndarray) -> np.ndarray:
    return x - known @ (known.T @ x)
