import pytest
import torch
from torch_geometric.utils import to_undirected

from reference import adjacency, assert_near, dense_matrix, undirected_graph
from torch_geometric_tgcn import spectral
from torch_geometric_tgcn.spectral import FourierBasis
from torch_geometric_tgcn.transforms import PageRankMatrix


def test_diagonalises_each_matrix(matrix):
    x, *graph = undirected_graph()
    P = dense_matrix(matrix, *graph, len(x))
    basis = FourierBasis(*graph, len(x), matrix=matrix)
    assert_near(basis.eigenvalues, torch.linalg.eigvals(P).real.sort().values,
                1e-10)
    assert_near(P @ basis.eigenvectors, basis.eigenvectors * basis.eigenvalues,
                1e-10)
    assert_near(basis.igft(basis.gft(x)), x, 1e-12)
    assert spectral.spectral_radius(
        *graph, len(x), matrix=matrix) == pytest.approx(
            basis.eigenvalues.abs().max().item())


def test_lemma_1_and_theorem_1(matrix):
    """A polynomial of P scales each eigenvector by the polynomial's value."""
    x, *graph = undirected_graph()
    P = dense_matrix(matrix, *graph, len(x))
    basis = FourierBasis(*graph, len(x), matrix=matrix)
    filtered = 2 * x - P @ x + 0.5 * P @ P @ P @ x

    def kernel(value):
        return 2 - value + 0.5 * value**3

    assert_near(basis.gft(filtered),
                kernel(basis.eigenvalues)[:, None] * basis.gft(x), 1e-10)
    assert_near(basis.filter(x, kernel), filtered, 1e-10)
    assert_near(spectral.taylor_filter(x, graph[0], kernel, 3, matrix=matrix,
                                       edge_weight=graph[1]), filtered,
                1e-5 if matrix == 'pagerank' else 1e-10)


def test_parseval_and_the_convolution_theorem():
    x, *graph = undirected_graph()
    basis, y = FourierBasis(*graph, len(x)), torch.randn(len(x)).double()
    assert_near(basis.gft(y) @ basis.gft(x), y @ x, 1e-12)
    assert_near(basis.gft(basis.convolve(x, y)),
                basis.gft(x) * basis.gft(y)[:, None], 1e-12)
    assert_near(basis.convolve(y, x[:, 0]), basis.convolve(x, y)[:, 0], 1e-12)


def test_shapes_dtypes_and_gradients():
    x, *graph = undirected_graph()
    basis, bank = FourierBasis(*graph, len(x)), spectral.wavelets([1, 2])
    batch = torch.stack([x, -x, x]).float()
    out = basis.filter(batch, bank)
    assert out.dtype == torch.float32
    assert_near(out[:, 1, :, 2], -basis.filter(x[:, 2], bank))
    assert basis.filter(x, torch.sqrt).isfinite().all()
    assert torch.autograd.gradcheck(lambda x: basis.filter(x, spectral.heat()),
                                    x[:, 0].requires_grad_())


@pytest.mark.parametrize('copies', [1, 7])
def test_k_smoothest_with_repeated_eigenvalues(matrix, copies):
    size = 420 // copies
    _, edge_index, weight = undirected_graph(size, 4 * size)
    graph = (torch.cat([edge_index + i * size for i in range(copies)], dim=1),
             weight.repeat(copies), 420)
    full = FourierBasis(*graph, matrix=matrix).eigenvalues
    basis = FourierBasis(*graph, matrix=matrix, k=16)
    assert_near(basis.eigenvalues,
                full[:16] if 'laplacian' in matrix else full[-16:], 1e-9)
    assert_near(dense_matrix(matrix, *graph) @ basis.eigenvectors,
                basis.eigenvectors * basis.eigenvalues, 1e-8)
    assert_near(basis.gft(basis.eigenvectors), torch.eye(16), 1e-8)


@pytest.mark.parametrize('num_nodes, k', [(0, None), (3, None), (500, 2)])
def test_no_edges(num_nodes, k):
    edges = torch.empty(2, 0, dtype=torch.long)
    basis = FourierBasis(edges, num_nodes=num_nodes, k=k)
    assert basis.eigenvalues.tolist() == [0] * (k or num_nodes)
    assert spectral.spectral_radius(edges, num_nodes=num_nodes) == 0


def test_refusals():
    x, edge_index, weight = undirected_graph()
    for call, message in [
        (lambda: FourierBasis(edge_index, num_nodes=10_001), "Set 'k'"),
        (lambda: FourierBasis(edge_index, num_nodes=10**9, k=9), "Set 'k'"),
        (lambda: FourierBasis(edge_index, k=0), "'k' must"),
        (lambda: FourierBasis(edge_index[:, :-1]), 'to_undirected'),
        (lambda: FourierBasis(edge_index, weight.sort().values), 'directed'),
        (lambda: FourierBasis(edge_index, matrix=PageRankMatrix(top_k=2)),
         'top_k'),
        (lambda: FourierBasis(edge_index).gft(x), 'num_nodes'),
        (lambda: FourierBasis(edge_index).filter(x[:-1], torch.reciprocal),
         'not finite'),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_an_eigenvectors_energy_is_its_eigenvalue():
    x, *graph = undirected_graph()
    for matrix in ('laplacian', 'normalized_laplacian'):
        basis = FourierBasis(*graph, len(x), matrix=matrix)
        assert_near(spectral.dirichlet_energy(
            basis.eigenvectors, *graph, normalized=matrix != 'laplacian'),
            basis.eigenvalues, 1e-12)


@pytest.mark.parametrize('p', [0.5, 1, 2, 3.5])
def test_energy_for_any_p(p):
    x, *graph = undirected_graph()
    x = x[:, 0].requires_grad_()
    local = (adjacency(*graph, len(x)) * (x - x[:, None])**2).sum(dim=1)
    energy = spectral.dirichlet_energy(x, *graph, p=p)
    assert_near(energy, (local**(p / 2)).sum() / p, 1e-12)
    assert torch.autograd.grad(energy, x)[0].isfinite().all()


def test_radius_of_large_and_directed_graphs():
    leaves = torch.arange(1, 1601)
    star = torch.stack([leaves, torch.zeros_like(leaves)])
    radius = spectral.spectral_radius
    assert radius(to_undirected(star)) == pytest.approx(1601)
    assert radius(to_undirected(star), matrix='adjacency') == pytest.approx(40)
    cycle = torch.tensor([[0, 1, 2], [1, 2, 0]])
    assert radius(cycle) == pytest.approx(3**0.5)
    acyclic = torch.randint(1200, (2, 15000)).sort(dim=0).values
    acyclic = acyclic[:, acyclic[0] != acyclic[1]]
    assert radius(acyclic, matrix='adjacency') == 0
