"""The sparse solvers, on graphs whose eigenvalues crowd or repeat."""
import math
from functools import reduce

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import eigsh, spilu, splu
from scipy.spatial import KDTree
from torch_geometric.utils import from_scipy_sparse_matrix, to_undirected

from reference import assert_near, dense_matrix
from torch_geometric_tgcn.spectral import (
    FourierBasis,
    factors,
    solvers,
    spectral_radius,
)


def join(source, target, weight=None):
    weight = np.ones(len(source)) if weight is None else weight
    size = max(source.max(), target.max()) + 1
    A = sparse.csr_matrix((weight * (source != target), (source, target)),
                          shape=(size, size))
    return A.maximum(A.T)


def path(n):
    return join(np.arange(n - 1), np.arange(1, n))


def cycle(n):
    return join(np.arange(n), np.roll(np.arange(n), 1))


def gaussian(n, dim=2):
    points = np.random.normal(size=(n, dim))
    gap, near = (a[:, 1:].ravel() for a in KDTree(points).query(points, 9))
    return join(np.arange(n).repeat(8), near, np.exp(-(gap / gap.mean())**2))


def expander(n):
    return join(np.arange(n).repeat(4), np.random.randint(n, size=4 * n))


def power_law(n):
    new = np.arange(1, n).repeat(3)
    return join(new, (new * np.random.rand(len(new))**3).astype(int))


def spider(legs, length):
    nodes = np.arange(legs * length)
    return join(nodes + 1, np.where(nodes % length, nodes, 0))


def linked(A, node, others):
    A = A.tolil()
    A[node, others] = A[others, node] = 1
    return A.tocsr()


GRAPHS = {
    'path': lambda: path(500),
    'cycle': lambda: cycle(500),
    'torus': lambda: sparse.kronsum(cycle(22), cycle(22)),
    'gaussian': lambda: gaussian(500),
    'expander': lambda: expander(500),
    'power_law': lambda: power_law(500),
    'star': lambda: join(np.arange(500), np.zeros(500, dtype=int)),
    'wheel': lambda: linked(cycle(500), 0, list(range(1, 500))),
    'spider': lambda: spider(30, 15),
    'hypercube': lambda: reduce(sparse.kronsum, [path(2)] * 9),
    'binary_tree': lambda: join(np.arange(1, 511), np.arange(510) // 2),
    'path_with_hub': lambda: linked(path(500), 250, list(range(252, 258))),
    'lollipop': lambda: linked(sparse.block_diag([expander(250), path(250)]),
                               0, [250]),
    'cliques': lambda: sparse.block_diag([1 - np.eye(40)] * 8),
    'components': lambda: sparse.block_diag([cycle(10)] * 50),
    'large_components': lambda: sparse.block_diag(
        [cycle(310), path(5), cycle(310)]),
    'isolated': lambda: sparse.block_diag([path(3), np.zeros((400, 400)),
                                           cycle(99)]),
}


@pytest.fixture
def factorised(monkeypatch):
    """Lists the number of entries of each matrix that is factorised."""
    def record(matrix, *args, **kwargs):
        sizes.append(matrix.nnz)
        return splu(matrix, *args, **kwargs)

    sizes = []
    monkeypatch.setattr(factors, 'splu', record)
    return sizes


def assert_smoothest(A, matrix, k):
    graph = (*from_scipy_sparse_matrix(A), A.shape[0])
    P = dense_matrix(matrix, *graph)
    full = (torch.linalg.eigvals(P).real.sort().values
            if matrix == 'random_walk' else torch.linalg.eigvalsh(P))
    basis = FourierBasis(*graph, matrix=matrix, k=k)
    assert_near(basis.eigenvalues,
                full[:k] if 'laplacian' in matrix else full[-k:], 1e-10)
    assert_near(P @ basis.eigenvectors, basis.eigenvectors * basis.eigenvalues,
                1e-9)
    assert_near(basis.gft(basis.eigenvectors), torch.eye(k), 1e-10)
    assert spectral_radius(*graph, matrix=matrix) == pytest.approx(
        full.abs().max().item(), rel=1e-9)


@pytest.mark.parametrize('name', GRAPHS)
@pytest.mark.parametrize('matrix, k', [('laplacian', 3), ('adjacency', 8),
                                       ('normalized_laplacian', 70)])
def test_against_the_dense_solver(name, matrix, k):
    assert_smoothest(GRAPHS[name](), matrix, k)


@pytest.mark.parametrize('name', ['torus', 'power_law', 'lollipop', 'spider'])
def test_without_factors(name, matrix, monkeypatch):
    monkeypatch.setattr(solvers, 'MAX_COST', 0)
    assert_smoothest(GRAPHS[name](), matrix, 6)


@pytest.mark.parametrize('name, matrix', [
    ('hypercube', 'normalized_laplacian'), ('lollipop', 'adjacency')])
def test_several_batches_without_factors(name, matrix, monkeypatch):
    monkeypatch.setattr(solvers, 'MAX_COST', 0)
    assert_smoothest(GRAPHS[name](), matrix, 70)


def test_factors_take_over_from_the_block_solver(monkeypatch):
    monkeypatch.setattr(solvers, 'factor_cost', lambda _: solvers.MAX_COST)
    monkeypatch.setattr(solvers, 'MAX_STEPS', solvers.RESTART_STEPS)
    assert_smoothest(GRAPHS['gaussian'](), 'normalized_laplacian', 6)


@pytest.mark.parametrize('max_cost', [0, solvers.MAX_COST])
def test_more_outliers_than_vectors(max_cost, monkeypatch):
    monkeypatch.setattr(solvers, 'MAX_COST', max_cost)
    scale = sparse.diags(np.r_[np.logspace(-20, -14, 40), np.ones(460)])
    assert_smoothest(scale @ expander(500) @ scale, 'laplacian', 4)


def test_a_road_network():
    graph = pytest.importorskip('pygsp').graphs.Minnesota()
    basis = FourierBasis(*from_scipy_sparse_matrix(graph.W.astype(float)),
                         k=31)
    wanted = eigsh(graph.L.astype(float), 31, sigma=-0.01)[0]
    assert_near(basis.eigenvalues, torch.from_numpy(np.sort(wanted)), 1e-12)


@pytest.mark.parametrize('matrix, top', [('laplacian', 4),
                                         ('normalized_laplacian', 2)])
def test_a_long_path_takes_few_factorisations(matrix, top, factorised):
    n = 20_000
    graph = from_scipy_sparse_matrix(path(n))
    angles = torch.arange(4).double() * math.pi / (n - (top == 2))
    torch.testing.assert_close(
        FourierBasis(*graph, matrix=matrix, k=4).eigenvalues,
        top * (angles / 2).sin()**2, rtol=1e-6, atol=0)
    assert len(factorised) <= 5
    assert spectral_radius(*graph, matrix=matrix) == pytest.approx(top)


@pytest.mark.parametrize('make', [expander, power_law])
def test_factors_that_would_fill_in_are_not_made(make, factorised):
    A = make(8000)
    basis = FourierBasis(*from_scipy_sparse_matrix(A), k=3,
                         matrix='normalized_laplacian')
    wanted = eigsh(laplacian(A, normed=True) + sparse.eye(8000), 3,
                   which='SA')[0] - 1
    assert_near(basis.eigenvalues, torch.from_numpy(np.sort(wanted)), 1e-10)
    assert max(factorised) < 3 * 8000  # A tree has fewer entries.


def test_a_solid_mesh_is_not_factorised(factorised):
    A = reduce(sparse.kronsum, [path(32)] * 3)
    basis = FourierBasis(*from_scipy_sparse_matrix(A), k=4)
    step = 4 * math.sin(math.pi / 64)**2
    assert basis.eigenvalues.tolist() == pytest.approx([0, step, step, step])
    assert max(factorised) < 3 * 32**3


def test_a_hub_is_kept_from_the_ordering_and_adds_no_fill(monkeypatch):
    def order(pattern, *args, **kwargs):
        degrees.append(np.diff(pattern.indptr).max())
        return spilu(pattern, *args, **kwargs)

    def factorise(*args, **kwargs):
        made.append(splu(*args, **kwargs))
        return made[-1]

    degrees, made = [], []
    monkeypatch.setattr(factors, 'spilu', order)
    monkeypatch.setattr(factors, 'splu', factorise)
    assert_smoothest(GRAPHS['wheel'](), 'laplacian', 4)
    assert max(degrees) == 3
    assert max(lu.nnz for lu in made) < 8 * 500


def test_small_components_can_spare_solving_a_large_one(factorised):
    A = sparse.block_diag([expander(500)] + [path(3)] * 4)
    basis = FourierBasis(*from_scipy_sparse_matrix(A), k=4)
    assert not basis.eigenvalues.any()
    assert not factorised
    assert_smoothest(A, 'laplacian', 6)


def test_running_out_of_steps_names_a_mend(monkeypatch):
    monkeypatch.setattr(solvers, 'MAX_COST', 0)
    monkeypatch.setattr(solvers, 'MAX_STEPS', solvers.RESTART_STEPS)
    with pytest.raises(ValueError, match='chebyshev_filter'):
        FourierBasis(*from_scipy_sparse_matrix(expander(500)), k=3)


@pytest.mark.parametrize('name', GRAPHS)
def test_bounds_hold_the_spectrum_closely(name):
    A = sparse.csr_array(GRAPHS[name]())
    first, *_, last = np.linalg.eigvalsh(A.toarray())
    low, high = solvers.spectrum_bounds(A)
    assert low - 1e-12 <= first < last <= high + 1e-12
    assert high - low < 1.01 * (last - first)


@pytest.mark.parametrize('n', [600, 5001])
def test_radius_of_a_directed_cycle(n):
    edges = torch.stack([torch.arange(n), torch.arange(n).roll(1)])
    assert spectral_radius(edges) == pytest.approx(
        2 * math.cos(n % 2 * math.pi / (2 * n)), rel=1e-9)
    assert spectral_radius(edges, matrix='gcn') == pytest.approx(1)
    # Along either half, the weights' product leaves float64's range.
    weight = torch.where(torch.arange(n) < n // 2, 60.0, 0.1).double()
    assert spectral_radius(edges, weight, matrix='adjacency') == pytest.approx(
        weight.log().mean().exp().item(), rel=1e-9)


@pytest.mark.parametrize('n, degree', [(200, 2), (1100, 6)])
def test_radius_of_a_random_directed_graph(n, degree, matrix):
    graph = torch.randint(n, (2, degree * n)), torch.rand(degree * n), n
    wanted = torch.linalg.eigvals(dense_matrix(matrix, *graph)).abs().max()
    assert spectral_radius(*graph, matrix=matrix) == pytest.approx(
        wanted.item())


@pytest.mark.parametrize('call', [spectral_radius, FourierBasis,
                                  lambda edges: FourierBasis(edges, k=1)])
def test_a_stray_index_is_refused(call):
    with pytest.raises(ValueError, match='index 1000000000 .*num_nodes'):
        call(to_undirected(torch.tensor([[0, 1], [1, 10**9]])))
