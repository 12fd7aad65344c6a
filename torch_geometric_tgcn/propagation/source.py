"""Builds a layer's CSR matrix, or finds it in the cache."""
import itertools
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..matrices import AdjacencyMatrix, RepresentingMatrix
from ..matrices.checks import check_indices, check_matrix, read_graph
from .cache import Holder
from .csr import Csr, make_pattern

_SOURCES: WeakValueDictionary[int, 'CsrSource'] = WeakValueDictionary()
_NUMBERS = itertools.count()
_AS_GIVEN = AdjacencyMatrix()


class CsrSource:
    """One layer's access to the cache. A copy starts empty."""
    def __init__(self, matrix: RepresentingMatrix) -> None:
        self.matrix = matrix
        self.holder = Holder()
        # A compiled program can name this object only through a tensor.
        number = next(_NUMBERS)
        with torch.inference_mode(False):
            self.token = torch.tensor([number], device='cpu')
        _SOURCES[number] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return CsrSource, (self.matrix, )

    @staticmethod
    def from_token(token: Tensor) -> 'CsrSource':
        return _SOURCES[int(token)]

    def constant(self, edge_index: Tensor, edge_weight: OptTensor,
                 num_nodes: int, dtype: torch.dtype, flipped: bool,
                 as_given: bool = False) -> Csr:
        """The layer's built-in matrix, or else the weights ``as_given``."""
        matrix = _AS_GIVEN if as_given else self.matrix

        def build() -> Csr:
            edges, weight = read_graph(edge_index, edge_weight, num_nodes,
                                       dtype)
            edges, weight, diagonal = matrix.step_weights(
                edges.flip(0) if flipped else edges, weight, num_nodes)
            if edge_weight is not None:  # Counts cannot overflow.
                check_matrix(type(matrix).__name__, edges, weight, diagonal,
                             num_nodes)
            return Csr.from_entries(
                edges[1], edges[0], weight, (num_nodes, num_nodes),
                diagonal.unsqueeze(1) if diagonal.count_nonzero() else None)

        return self.holder.find((repr(matrix), num_nodes, dtype, flipped),
                                (edge_index, edge_weight), build)

    def pattern(self, edge_index: Tensor, num_nodes: int) -> Csr:
        def build() -> Csr:
            check_indices(edge_index, num_nodes)
            return make_pattern(edge_index[1], edge_index[0],
                                (num_nodes, num_nodes))

        return self.holder.find(('edges', num_nodes), (edge_index, ), build)
