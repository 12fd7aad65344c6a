"""How (P + diag s) X is computed."""
from .dropout import Dropout
from .features import SparseInputLinear
from .operators import Operator
from .routes import Propagation

__all__ = [
    'Dropout',
    'Operator',
    'Propagation',
    'SparseInputLinear',
]
