"""Taylor-based graph convolutions for PyTorch Geometric."""
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import backend, nn, train, transforms
from .matrices import RepresentingMatrix
from .nn import (
    AdaptiveTaylorConv,
    DeepTaylorNet,
    FullTaylorConv,
    NodeTaylorConv,
    SharedTaylorConv,
    TaylorConv,
    TaylorGCN,
    TaylorNet,
    TaylorProp,
    convert_gcn,
)

if TYPE_CHECKING:
    from . import predict, spectral
    from .predict import NodeClassifier, NodeRegressor

__version__ = '0.2.0'

__all__ = [
    'AdaptiveTaylorConv',
    'DeepTaylorNet',
    'FullTaylorConv',
    'NodeClassifier',
    'NodeRegressor',
    'NodeTaylorConv',
    'RepresentingMatrix',
    'SharedTaylorConv',
    'TaylorConv',
    'TaylorGCN',
    'TaylorNet',
    'TaylorProp',
    'backend',
    'convert_gcn',
    'nn',
    'predict',
    'spectral',
    'train',
    'transforms',
]


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        """Imports the parts that the layers do not need on their first use."""
        if name in ('predict', 'spectral'):
            return import_module(f'.{name}', __name__)
        if name in ('NodeClassifier', 'NodeRegressor'):
            return getattr(import_module('.predict', __name__), name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
