"""Inverts a shifted sparse matrix, exactly where its factors stay sparse."""
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import eigsh, splu

Solve = Callable[[np.ndarray], np.ndarray]

POLYNOMIAL_DEGREE = 12
MAX_COST = 1e10  # Factors of a few gigabytes.


def diagonal_matrix(values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(
        sparse.diags(values, shape=(len(values), ) * 2, dtype=np.float64))


def shifted(matrix: sparse.csr_array, shift: float) -> sparse.csr_array:
    return matrix - diagonal_matrix(np.full(matrix.shape[0], shift))


def largest_eigenvalue(matrix: sparse.csr_array, tol: float) -> float:
    """Of a symmetric matrix, by Lanczos: for a few digits only."""
    start = np.random.default_rng(0).standard_normal(matrix.shape[0])
    return eigsh(matrix, 1, which='LA', tol=tol, v0=start, ncv=30,
                 return_eigenvectors=False)[0]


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


class ShiftedInverse:
    """About the inverse of a symmetric ``matrix - shift * I``.

    It eliminates trees and chains, which adds no entries. It factorises the
    core that is left if that costs at most ``budget``. On a well-connected
    core, where the factors would fill in, a polynomial does as well.

    Attributes:
        num_below: At least this many eigenvalues lie below the shift.
        cost: The :func:`factor_cost` of the core, or 0 if it is factorised.
    """
    def __init__(self, matrix: sparse.csr_array, shift: float,
                 budget: float) -> None:
        self.shift, self.num_below = shift, 0.0
        self.rounds: list[tuple] = []
        self.nodes, core = np.arange(matrix.shape[0]), shifted(matrix, shift)
        while 8 <= (chosen := _loose_nodes(core)).sum() < len(chosen):
            core = self._eliminate(core, chosen)

        self.cost = factor_cost(core)
        if self.cost > budget:
            self.solve = _polynomial_inverse(core)
        else:
            self.solve, num_below = factorise(core)
            self.num_below, self.cost = self.num_below + num_below, 0

    def __call__(self, block: np.ndarray) -> np.ndarray:
        x = block.copy()
        for nodes, _, neighbors, lower in self.rounds:
            x[neighbors] -= lower @ x[nodes]
        x[self.nodes] = self.solve(x[self.nodes])
        for nodes, pivots, neighbors, lower in reversed(self.rounds):
            x[nodes] = x[nodes] / pivots[:, None] - lower.T @ x[neighbors]
        return x

    def _eliminate(self, core: sparse.csr_array,
                   chosen: np.ndarray) -> sparse.csr_array:
        pivots = core.diagonal()[chosen]
        pivots[pivots == 0] = -np.finfo(float).eps
        self.num_below += np.count_nonzero(pivots < 0)
        rest = core[~chosen]
        links = rest[:, chosen]
        lower = links @ diagonal_matrix(1 / pivots)
        is_linked = np.diff(lower.indptr) > 0
        self.rounds.append((self.nodes[chosen], pivots,
                            self.nodes[~chosen][is_linked], lower[is_linked]))
        self.nodes = self.nodes[~chosen]
        return rest[:, ~chosen] - lower @ links.T


def _polynomial_inverse(matrix: sparse.csr_array) -> Solve:
    """Chebyshev's iteration. Scaling the rows evens out the degrees."""
    sums = abs(matrix).sum(axis=1)
    scale = diagonal_matrix(np.sqrt(2 / np.where(sums > 0, sums, 1)))
    damping = 1 / (1 + 2 / POLYNOMIAL_DEGREE**2)
    step = -damping * shifted(scale @ matrix @ scale, 1)
    # A negative eigenvalue grows with the degree, and must not swamp the rest.
    growth = np.arccosh(max(largest_eigenvalue(step, 1e-2) / damping, 1.01))
    degree = min(POLYNOMIAL_DEGREE, int(6 / growth))

    def solve(block: np.ndarray) -> np.ndarray:
        start = scale @ block
        previous, current, weight = np.zeros_like(start), start, 2.0
        for _ in range(degree):
            weight = 1 / (1 - damping**2 * weight / 4)
            following = step @ current + start - previous
            previous, current = current, weight * following + previous
        return scale @ (damping * current)

    return solve


def _loose_nodes(matrix: sparse.csr_array) -> np.ndarray:
    """Masks nodes with at most three neighbours, no two of them adjacent."""
    is_loose = np.diff(matrix.indptr) <= 4
    rank = np.random.default_rng(0).permutation(len(is_loose))
    nodes = np.flatnonzero(is_loose)
    entries = matrix[nodes].tocoo()
    row, col = nodes[entries.row], entries.col
    is_loose[row[is_loose[col] & (rank[row] < rank[col])]] = False
    return is_loose
