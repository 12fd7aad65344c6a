"""From the spectrum of a graph to propagation along its edges.

A *kernel* is a function that maps a tensor of M eigenvalues to M gains. A
*bank* of S kernels maps them to a tensor of the shape [S, M].
"""
from ..series import taylor_coefficients
from . import kernels
from .basis import FourierBasis
from .filters import chebyshev_filter, taylor_filter
from .kernels import band_pass, heat, high_pass, low_pass, pagerank, wavelets
from .measures import dirichlet_energy, spectral_radius
from .plots import plot_response, plot_shifts, plot_signal, plot_spectrum
from .response import frequency_response

__all__ = [
    'FourierBasis',
    'band_pass',
    'chebyshev_filter',
    'dirichlet_energy',
    'frequency_response',
    'heat',
    'high_pass',
    'kernels',
    'low_pass',
    'pagerank',
    'plot_response',
    'plot_shifts',
    'plot_signal',
    'plot_spectrum',
    'spectral_radius',
    'taylor_coefficients',
    'taylor_filter',
    'wavelets',
]
