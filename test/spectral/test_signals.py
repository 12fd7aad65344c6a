"""Complex signals, isolated nodes, hubs, and devices without float64."""
from contextlib import nullcontext
from importlib.util import find_spec

import pytest
import torch
from scipy.sparse.csgraph import laplacian
from torch_geometric.utils import to_undirected

from pretend_device import DEVICE, on_pretend_device, without_float64
from reference import (
    adjacency,
    assert_near,
    dense_matrix,
    make_layer,
    undirected_graph,
)
from torch_geometric_tgcn import spectral
from torch_geometric_tgcn.spectral import FourierBasis, dirichlet_energy
from torch_geometric_tgcn.transforms import RandomWalkMatrix

EXPANSIONS = [spectral.taylor_filter, spectral.chebyshev_filter]


@pytest.mark.parametrize('dtype', [torch.complex64, torch.complex128])
@pytest.mark.parametrize('shape', [(30, ), (30, 2), (2, 30, 3)])
def test_complex_signals(dtype, shape):
    real, edges, weight = undirected_graph()
    x = torch.randn(shape, dtype=dtype).conj()
    L = dense_matrix('laplacian', edges, weight, 30).to(dtype)
    basis, kernel = FourierBasis(edges, weight, 30), spectral.heat(0.1)
    U, smooth = basis.eigenvectors.to(dtype), torch.matrix_exp(-0.1 * L) @ x
    options = {'matrix': 'laplacian', 'edge_weight': weight}
    bank = spectral.wavelets([0.1, 0.2])
    for out, wanted in [
        (basis.gft(x), U.T @ x),
        (basis.igft(x), U @ x),
        (basis.convolve(x, x), U @ (U.T @ x)**2),
        (basis.convolve(real[:, 0].float(), x),
         U * (U.T @ real[:, 0].float().to(dtype)) @ U.T @ x),
        (basis.filter(x, kernel), smooth),
        *((f(x, edges, kernel, 30, **options), smooth) for f in EXPANSIONS),
        *((f(x, edges, bank, 30, **options)[0],
           0.1 * torch.e * L @ smooth) for f in EXPANSIONS),
        (dirichlet_energy(x, edges, weight),
         (x.conj() * (L @ x)).sum(dim=-min(x.dim(), 2)).real),
    ]:
        tolerance = 1e-4 if dtype == torch.complex64 else 1e-10
        torch.testing.assert_close(out, wanted, rtol=tolerance, atol=tolerance)


def test_complex_variation_and_gradients():
    x, edges, _ = undirected_graph()
    z = (x[:, 0] * (0.6 + 0.8j)).requires_grad_()
    assert_near(dirichlet_energy(z, edges, p=1),
                dirichlet_energy(x[:, 0], edges, p=1), 1e-12)
    assert torch.autograd.gradcheck(
        lambda z: (dirichlet_energy(z, edges, p=1),
                   spectral.taylor_filter(z, edges, spectral.heat(), 8)), z,
        fast_mode=True)


def test_plots_keep_or_refuse_an_imaginary_part():
    ax = pytest.importorskip('matplotlib.figure').Figure().subplots()
    x, edges, _ = undirected_graph()
    spectral.plot_spectrum(FourierBasis(edges, None, 30), 1j * x, ax=ax)
    assert (ax.lines[0].get_ydata()**2).sum() == pytest.approx(x.norm()**2)
    with pytest.raises(ValueError, match='imag'):
        spectral.plot_signal(1j * x[:, 0], edges, x, ax=ax)


@pytest.mark.parametrize('peer', ['scipy', 'pygsp'])
def test_an_isolated_node_is_smooth(peer):
    x, edges, weight = undirected_graph()
    A = adjacency(edges, weight, 30).fill_diagonal_(0)  # SciPy drops loops.
    L = torch.from_numpy(
        laplacian(A.numpy(), normed=True) if peer == 'scipy' else
        pytest.importorskip('pygsp').graphs.Graph(
            A.numpy(), lap_type='normalized').L.toarray())
    edges, weight = A.nonzero().t(), A[A != 0]
    basis = FourierBasis(edges, weight, 30, matrix='normalized_laplacian')
    assert_near(basis.eigenvalues, torch.linalg.eigvalsh(L), 1e-12)
    assert_near(dirichlet_energy(x, edges, weight, normalized=True),
                (x * (L @ x)).sum(dim=0), 1e-12)
    kernel = spectral.heat(2)
    for out in (basis.filter(x, kernel),
                *(f(x, edges, kernel, 25, edge_weight=weight)
                  for f in EXPANSIONS)):
        assert_near(out, torch.matrix_exp(-2 * L) @ x, 1e-12)
        assert_near(out[-1], x[-1], 1e-12)


@pytest.mark.parametrize('normalized', [False, True])
def test_a_hubs_energy_in_float32(normalized):
    n = 200_000
    star = to_undirected(torch.stack([torch.arange(1, n + 1),
                                      torch.zeros(n, dtype=torch.long)]))
    x = torch.zeros(n + 1)
    x[0] = 1
    energy = dirichlet_energy(x, star, torch.full((2 * n, ), 0.1),
                              normalized=normalized)
    assert energy.item() == pytest.approx(1 if normalized else n / 10)


class Learned(RandomWalkMatrix):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor([0.9]))

    def weights(self, *graph):
        edge_index, value, diagonal = super().weights(*graph)
        return edge_index, self.gain * value, diagonal


def every_result(x, edges, weight):
    x, weight = x.requires_grad_(), weight.requires_grad_()
    learned, heat = Learned().to(x.device), spectral.heat()
    basis = FourierBasis(edges, weight, 30, matrix='random_walk')
    results = [
        basis.eigenvalues, basis.eigenvectors, basis.igft(basis.gft(x)),
        basis.filter(x, spectral.wavelets()), basis.convolve(x, x),
        basis.filter(torch.complex(x, 2 * x), heat).abs(),
        FourierBasis(edges, weight, matrix=learned, k=2).eigenvalues,
        dirichlet_energy(x, edges, weight, normalized=True),
        x.new_tensor(spectral.spectral_radius(edges, weight))]
    # The second tolerance needs float64.
    for tol in (1e-2, 1e-9):
        results += [f(x, edges, kernel, 30, matrix=matrix, edge_weight=weight,
                      tol=tol) for f in EXPANSIONS
                    for kernel, matrix in [(heat, learned),
                                           (spectral.wavelets(), 'gcn')]]
    loss = sum(out.float().square().sum() for out in results)
    return *results, *torch.autograd.grad(loss, [x, weight, learned.gain])


@pytest.mark.parametrize('has_float64', [True, False])
@on_pretend_device
def test_results_stay_on_the_device(has_float64):
    x, edges, weight = undirected_graph()
    inputs = x.float(), edges, weight.float()
    with nullcontext() if has_float64 else without_float64():
        results = every_result(*(tensor.to(DEVICE) for tensor in inputs))
    for out, wanted in zip(results, every_result(*inputs), strict=True):
        assert out.device.type == DEVICE
        assert_near(out.cpu(), wanted, 1e-4)


@pytest.mark.skipif(not find_spec('matplotlib'), reason='needs matplotlib')
@on_pretend_device
def test_plots_without_float64():
    from matplotlib.figure import Figure
    x, edges, _ = undirected_graph()
    layer, ax = make_layer('type1'), Figure().subplots()
    alpha = layer.alpha.item()
    with without_float64():
        x, edges = x.float().to(DEVICE), edges.to(DEVICE)
        spectral.plot_response(layer.to(DEVICE), spectral.heat(), ax=ax)
        spectral.plot_spectrum(FourierBasis(edges, None, 30), x, ax=ax)
        spectral.plot_signal(x[:, 0], edges, x, ax=ax)
        spectral.plot_shifts(x[:, 0], x[:, 1], ax=ax)
    points, gains = ax.lines[0].get_data()
    assert gains == pytest.approx(points + alpha, abs=1e-6)
    assert ax.collections[-1].get_offsets().tolist() == x[:, [1, 0]].tolist()
