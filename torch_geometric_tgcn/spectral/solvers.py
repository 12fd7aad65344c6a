"""Eigenvalues of sparse symmetric matrices, by SciPy's solvers."""
import warnings
from contextlib import suppress

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh, lobpcg

from .factors import Solve, factor_cost, factorise, shifted

Eigenpairs = tuple[np.ndarray, np.ndarray]

DENSE_NODES = 300
BATCH = 32
MAX_STEPS = 2000
RESTART_STEPS = 12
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
    if matrix.shape[0] <= DENSE_NODES:
        return _solve(matrix, k, tol)

    # Components are solved apart, as they repeat eigenvalues. Small ones go
    # first, in groups. Each value at the lower bound leaves one fewer to find.
    _, component = connected_components(matrix, directed=False)
    ends = (sizes := np.bincount(component)).cumsum()
    group = np.where(sizes > 64, ends[-1] + ends, ends // 64)[component]
    order = group.argsort(kind='stable')
    matrix, (low, high) = matrix[order][:, order], disc_bounds(matrix)
    values, columns, start, left = [], [], 0, k
    for size in np.unique(group, return_counts=True)[1]:
        rows, start = slice(start, start + size), start + size
        found, block = _solve(matrix[rows, rows], left, tol)
        values += found.tolist()
        columns += [(order[rows], column) for column in block.T.copy()]
        if (left := left - sum(found - low <= tol * (high - low) / 2)) <= 0:
            break

    lowest = np.argsort(values, kind='stable')[:k]
    vectors = np.zeros((k, len(order)))
    for vector, index in zip(vectors, lowest, strict=True):
        vector.put(*columns[index])
    return np.take(values, lowest), vectors.T


def _solve(matrix: sparse.csr_array, k: int, tol: float) -> Eigenpairs:
    """Tries LOBPCG for about as long as factors would take, and then those."""
    if (size := matrix.shape[0]) <= DENSE_NODES or 4 * k > size:
        every = torch.linalg.eigh(torch.from_numpy(matrix.toarray()))
        return every.eigenvalues[:k].numpy(), every.eigenvectors[:, :k].numpy()
    low, high = disc_bounds(matrix)
    norm = max(-low, high)
    matrix, shift, pairs = matrix / norm, low / norm - tol, None
    cost = factor_cost(matrix)
    steps = cost / (10 * size * (k + 4)) if cost <= MAX_COST else np.inf
    if steps >= 3 * RESTART_STEPS:
        # SciPy warns at every restart, and raises if a block loses its rank.
        with warnings.catch_warnings(), suppress(ValueError):
            warnings.simplefilter('ignore')
            pairs = _lobpcg(matrix, k, shift, tol, min(steps, MAX_STEPS))
    if not pairs and cost <= MAX_COST:
        pairs = _shift_invert(matrix, k, shift, tol)
    if pairs:
        return norm * pairs[0], pairs[1]
    raise ValueError(
        "The eigenvalues lie too close for the sparse solver, as when weights "
        "near 0 almost cut a large, well-connected graph. Drop those edges, or"
        " use 'chebyshev_filter', which needs no eigenvectors")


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
            del solve, inverse  # Two sets of factors would double the memory.
            solve, count_below = factorise(shifted(matrix, shift))
            if count_below() > (values < shift).sum():
                break
        if found.size and (values <= found.min() + tol).sum() >= k:
            return values, known
        values, known = np.r_[values, found], np.c_[known, block]
    return None


def _lobpcg(matrix: sparse.csr_array, k: int, shift: float, tol: float,
            steps: float) -> Eigenpairs | None:
    """A block solver, which finds each copy of a repeated eigenvalue."""
    def precondition(goal: np.ndarray) -> np.ndarray:
        # A spanning tree makes up for chains, and Chebyshev's steps for the
        # rest. The known vectors lie below the target, and would blow up.
        x = _project_out(solve(goal), known)
        for root in 0.505 + 0.495 * np.polynomial.chebyshev.chebpts1(10):
            x -= _project_out(((target @ x - goal).T / (root * sums)).T, known)
        return x

    rng, size = np.random.default_rng(0), matrix.shape[0]
    values, known, block = np.empty(0), *np.empty((2, size, 0))
    tree = minimum_spanning_tree(-abs(sparse.triu(matrix, 1))) != 0
    tree = shifted(tree + tree.T, -1)
    solve: Solve = np.copy
    floor, margin, length, last_error = shift, 1e-6, RESTART_STEPS, np.inf
    while (steps := steps - length * min(BATCH / k, 1)) >= 0:
        target = shifted(matrix, floor - margin)
        base = shifted(target, 1.1 * (values - floor).min(initial=0))
        closer, count_below = factorise(base.multiply(tree))
        solve, sums = solve if count_below() else closer, abs(base).sum(axis=1)
        count = min(BATCH, k - len(values))
        width = count + 2 + count // 3  # Spare vectors widen the gap.
        block = np.c_[block, rng.standard_normal((size, width))][:, :width]
        operator = _deflated(matrix.dot, known)
        found, block = lobpcg(operator, block, Y=known if known.size else None,
                              M=precondition, tol=tol / 2, maxiter=length,
                              largest=False)
        errors = np.linalg.norm(operator @ block - block * found, axis=0)
        done = np.cumprod(errors[:count] <= tol).sum()
        known, block = np.c_[known, block[:, :done]], block[:, done:]
        if len(values := np.r_[values, found[:done]]) == k:
            return values, known
        floor = max(shift, found[done] - errors[done])
        margin = np.ptp(found[done:]) / 10
        if not done and errors[:count].max() > last_error / 2:
            # A short run may gain nothing. In a cluster wider than the block,
            # only Richardson's iteration finds the last digits.
            length *= 2
            smooth = _deflated(precondition, np.c_[known, block])
            for _ in range(length // 3):
                block -= smooth @ (matrix @ block - block * found) / 2
        last_error = errors[:count].max()
    return None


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
    def dot(x: np.ndarray) -> np.ndarray:
        return _project_out(apply(_project_out(x, known)), known)

    return LinearOperator((len(known), ) * 2, dot, matmat=dot, dtype=float)


def _project_out(x: np.ndarray, known: np.ndarray) -> np.ndarray:
    return x - known @ (known.T @ x) if known.size else x
