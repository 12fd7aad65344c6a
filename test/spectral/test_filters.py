import math

import numpy as np
import pytest
import torch
from scipy import special
from torch_geometric.utils import from_scipy_sparse_matrix

from reference import assert_near, dense_matrix, undirected_graph
from torch_geometric_tgcn import TaylorProp, spectral
from torch_geometric_tgcn.backends import backend_for
from torch_geometric_tgcn.spectral import (
    FourierBasis,
    chebyshev_filter,
    taylor_coefficients,
    taylor_filter,
)
from torch_geometric_tgcn.transforms import RandomWalkMatrix

pytestmark = pytest.mark.usefixtures('both_kernels')
EXPANSIONS = [taylor_filter, chebyshev_filter]
ORDERS = torch.arange(21, dtype=torch.float64)
FACTORIALS = torch.from_numpy(special.factorial(np.arange(21)))


@pytest.mark.parametrize('kernel, center, wanted', [
    (torch.exp, 0.0, 1 / FACTORIALS),
    (spectral.heat(0.01), 50.0, math.exp(-0.5) * (-0.01)**ORDERS / FACTORIALS),
    (spectral.heat(30), 1.0, math.exp(-30) * (-30)**ORDERS / FACTORIALS),
    (lambda z: 1 / z, 0.01, 100 * (-100)**ORDERS),
    (lambda z: 1 / (3 - z) + z.exp(), 0.0, 3**(-ORDERS - 1) + 1 / FACTORIALS),
    (torch.sqrt, 1.0, torch.from_numpy(special.binom(0.5, np.arange(21)))),
    (lambda z: z**2, 0.0, 1.0 * (ORDERS == 2)),
    (lambda z: 4.0, 1.0, 4.0 * (ORDERS == 0)),
    (torch.zeros_like, 1.0, 0 * ORDERS),
])
def test_coefficients_against_closed_forms(kernel, center, wanted):
    torch.testing.assert_close(taylor_coefficients(kernel, 20, center),
                               wanted.double(), rtol=1e-10, atol=0)


@pytest.mark.parametrize('kernel', [
    spectral.heat(2), spectral.pagerank(), spectral.low_pass(),
    spectral.high_pass(), spectral.band_pass(), spectral.wavelets(),
    torch.sigmoid, torch.tanh])
@pytest.mark.parametrize('center', [0.0, 1.0])
def test_series_equals_the_kernel_near_its_centre(kernel, center):
    offsets = torch.linspace(-0.02, 0.02, 9, dtype=torch.float64)
    series = taylor_coefficients(kernel, 20, center) @ offsets**ORDERS[:, None]
    assert_near(series, kernel(center + offsets), 1e-12)


@pytest.mark.parametrize('kernel', [
    torch.abs, torch.relu, torch.sqrt, torch.log, torch.reciprocal,
    lambda z: 1 + z.abs()**5, lambda z: (z > 0).double(), lambda z: z.real,
    lambda z: torch.exp(-1 / z**2), lambda z: z.clamp(min=-1)])
def test_what_cannot_be_expanded_names_chebyshev(kernel):
    with pytest.raises(ValueError, match='chebyshev_filter'):
        taylor_coefficients(kernel, 5, 0.0)


@pytest.mark.parametrize('expand', EXPANSIONS)
@pytest.mark.parametrize('num_nodes', [30, 400])
def test_converges_to_the_matrix_exponential(expand, matrix, num_nodes):
    x, edge_index, weight = undirected_graph(num_nodes, 3 * num_nodes)
    wanted = torch.matrix_exp(
        -0.3 * dense_matrix(matrix, edge_index, weight, num_nodes)) @ x
    out = expand(x, edge_index, spectral.heat(0.3), 40, matrix=matrix,
                 edge_weight=weight)
    assert_near(out, wanted, 1e-5 if matrix == 'pagerank' else 1e-10)


@pytest.mark.parametrize('expand', EXPANSIONS)
def test_banks_shapes_and_gradients(expand, monkeypatch):
    x, edge_index, _ = undirected_graph()
    bank = spectral.wavelets([0.5, 1, 3])
    basis = FourierBasis(edge_index, None, 30, matrix='normalized_laplacian')
    for signal in (x, x[:, 0], torch.stack([x, 2 * x]), x.float()):
        for kernel in (bank, spectral.heat()):
            out = expand(signal, edge_index, kernel, 25)
            assert out.dtype == signal.dtype
            assert_near(out, basis.filter(signal, kernel))
    assert torch.autograd.gradcheck(
        lambda x: expand(x, edge_index, bank, 12), x[:, 0].requires_grad_(),
        fast_mode=True)

    calls, kind = [], type(backend_for(x))
    monkeypatch.setattr(
        kind, 'spmm',
        lambda *args, spmm=kind.spmm: calls.append(1) or spmm(*args))
    expand(x, edge_index, bank, 25)
    assert len(calls) == 25


@pytest.mark.parametrize('kernel, K, options', [
    (spectral.heat(12), 70, {'center': 0.0}),  # The terms reach 2e9.
    (spectral.heat(1e-4), 30, {'matrix': 'laplacian'}),  # Powers reach 1e120.
])
def test_float32_signals_survive_large_terms(kernel, K, options):
    x, edge_index, weight = undirected_graph()
    weight = 1000 * weight
    basis = FourierBasis(edge_index, weight, 30,
                         matrix=options.get('matrix', 'normalized_laplacian'))
    assert_near(taylor_filter(x.float(), edge_index, kernel, K,
                              edge_weight=weight, **options),
                basis.filter(x, kernel))


@pytest.mark.parametrize('kernel, K, options', [
    (spectral.heat(5), 3, {}),
    (spectral.pagerank(), 50, {'center': 0.2}),
    (lambda z: 1 / (1 + 25 * (z - 1)**2), 300, {}),
    (spectral.heat(30), 200, {'center': 0.0}),
    (spectral.heat(1), 8, {'matrix': 'laplacian'}),
    (spectral.heat(1), 4, {'tol': 1e-6}),
])
def test_a_series_that_misses_raises(kernel, K, options):
    x, edge_index, _ = undirected_graph()
    with pytest.raises(ValueError, match="Raise 'K'.*chebyshev_filter"):
        taylor_filter(x, edge_index, kernel, K, **options)


def test_chebyshev_takes_kinks_and_refuses_jumps():
    x, edge_index, _ = undirected_graph()
    basis = FourierBasis(edge_index, None, 30, matrix='gcn')
    out = chebyshev_filter(x, edge_index, torch.abs, 100, matrix='gcn')
    assert (out - basis.filter(x, torch.abs)).norm() < 1e-2 * x.norm()
    with pytest.raises(ValueError, match='FourierBasis'):
        chebyshev_filter(x, edge_index, torch.sign, 100, matrix='gcn')


@pytest.mark.parametrize('expand', EXPANSIONS)
def test_directed_graphs_are_refused(expand, matrix):
    cycle = torch.stack([torch.arange(9), torch.arange(9).roll(1)])
    with pytest.raises(ValueError, match='directed'):
        expand(torch.ones(9), cycle, spectral.heat(), 20, matrix=matrix)
    # Node 0 has the degree 0, which leaves nothing of its edge in P.
    with pytest.raises(ValueError, match='directed'):
        expand(torch.ones(2), torch.tensor([[0, 1], [1, 0]]), spectral.heat(),
               20, edge_weight=torch.tensor([1.0, 0.0]))


class Scaled(RandomWalkMatrix):
    def weights(self, *graph):
        edge_index, value, diagonal = super().weights(*graph)
        return edge_index, 3 * value, diagonal


@pytest.mark.parametrize('expand', EXPANSIONS)
def test_spectra_outside_the_fixed_range(expand):
    x, edge_index, weight = undirected_graph()
    signed = torch.where(edge_index.sum(dim=0) == 11, -0.6 * weight, weight)
    for P, options in [
        (3 * dense_matrix('random_walk', edge_index, None, 30),
         {'matrix': Scaled()}),
        (dense_matrix('gcn', edge_index, signed, 30),
         {'matrix': 'gcn', 'edge_weight': signed}),
    ]:
        assert_near(expand(x, edge_index, spectral.heat(), 30, **options),
                    torch.matrix_exp(-P) @ x, 1e-10)


@pytest.mark.parametrize('expand', EXPANSIONS)
def test_no_edges(expand):
    x, edges = torch.randn(4), torch.empty(2, 0, dtype=torch.long)
    assert_near(expand(x, edges, spectral.heat(), 5, matrix='laplacian'), x)


@pytest.mark.parametrize('name', ['Minnesota', 'Bunny'])
def test_agrees_with_pygsp(name):
    pygsp = pytest.importorskip('pygsp')
    graph = getattr(pygsp.graphs, name)()
    graph.compute_fourier_basis()
    edge_index, weight = from_scipy_sparse_matrix(graph.W.astype(float))
    x = torch.randn(graph.N, 2, dtype=torch.float64)
    kernel = spectral.heat(8 / graph.lmax)
    wanted = torch.from_numpy(
        pygsp.filters.Heat(graph, scale=8).filter(x.numpy(), method='exact'))

    basis = FourierBasis(edge_index, weight)
    assert np.abs(basis.eigenvalues.numpy() - graph.e).max() < 1e-8
    assert (basis.filter(x, kernel) - wanted).abs().max() < 1e-8
    for expand in EXPANSIONS:
        errors = [(expand(x, edge_index, kernel, K, matrix='laplacian',
                          edge_weight=weight, tol=1) - wanted).abs().max()
                  for K in (4, 10, 25)]
        assert errors[0] > errors[1] > 1e-8 > errors[2]


def test_a_layer_from_a_low_pass_kernel_smooths():
    x, edge_index, _ = undirected_graph()
    x, kernel = x.float(), spectral.low_pass(0.7)
    layer = TaylorProp.from_kernel(kernel, 14)
    assert layer.alpha.item() == pytest.approx(-1)
    assert layer.theta.requires_grad
    out = layer(x, edge_index)
    assert_near(out, taylor_filter(x, edge_index, kernel, 14))
    before, after = (
        spectral.dirichlet_energy(y, edge_index, normalized=True) /
        y.square().sum(dim=0) for y in (x, out))
    assert (after < 0.75 * before).all()


def test_from_kernel_checks_the_fit():
    for matrix, center in [('laplacian', 0), ('adjacency', 1)]:
        with pytest.raises(ValueError, match="Set 'interval'"):
            TaylorProp.from_kernel(spectral.heat(), 10, matrix=matrix,
                                   center=center)
    with pytest.raises(ValueError, match='chebyshev_filter'):
        TaylorProp.from_kernel(spectral.heat(5), 3)
    with pytest.raises(ValueError, match="Set 'center'"):
        TaylorProp.from_kernel(spectral.heat(), 10, matrix='laplacian')
    with pytest.raises(ValueError, match=r'on \[0, 20\]'):
        TaylorProp.from_kernel(spectral.heat(), 5, matrix='laplacian',
                               center=10)
    layer = TaylorProp.from_kernel(spectral.heat(), 10, matrix='gcn',
                                   num_nodes=4)
    assert layer.beta.tolist() == [0] * 4


def test_ready_kernels():
    points = torch.tensor([0.0, 0.5, 1.0])
    assert_near(spectral.low_pass(0.5)(points), torch.tensor([1, 0.5, 1 / 16]))
    assert_near(
        spectral.high_pass(0.5)(points), torch.tensor([0, 0.5, 15 / 16]))
    assert_near(
        spectral.band_pass(0.5, 0.5)(points), torch.tensor([.5, 1, .5]))
    assert spectral.wavelets([2, 1])(points).argmax(dim=1).tolist() == [1, 2]
    x, edge_index, weight = undirected_graph()
    basis = FourierBasis(edge_index, weight, 30, matrix='gcn')
    assert_near(basis.filter(x, lambda z: spectral.pagerank()(1 - z)),
                dense_matrix('pagerank', edge_index, weight, 30) @ x, 1e-10)
    for make in (spectral.heat, spectral.pagerank, spectral.low_pass):
        with pytest.raises(ValueError, match='must'):
            make(-1)
