"""A representing matrix on one graph, as SciPy's solvers need it."""
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse

from ..matrices import RepresentingMatrix, sparse_part
from ..matrices.checks import check_count, implied_num_nodes
from ..matrices.entries import checked_entries
from ..matrices.formats import to_edges
from .factors import diagonal_matrix
from .inputs import matrix_with_float64, read_in_float64


def count_nodes(graph: Adj, num_nodes: int | None) -> int:
    if num_nodes is not None:
        return check_count('num_nodes', num_nodes)
    if is_sparse(graph):
        return graph.size(0)
    return implied_num_nodes(to_edges(graph, None, 0)[0])


class GraphMatrix:
    """Holds A, and the sparse matrix ``step`` of which P is a function."""
    def __init__(self, matrix: RepresentingMatrix, graph: Adj,
                 edge_weight: OptTensor, num_nodes: int) -> None:
        self.matrix, self.num_nodes = matrix, num_nodes
        step, self.teleport = sparse_part(matrix_with_float64(matrix))
        with torch.no_grad():
            edges, weight = read_in_float64(graph, edge_weight, num_nodes)
            entries = checked_entries(step, edges, weight, num_nodes)
        self.adjacency = self._to_scipy(edges, weight)
        self.step = self._to_scipy(*entries[:2]) + diagonal_matrix(
            to_array(entries[2]))

    def eigenvalue_of(self, value: Any) -> Any:
        """Maps eigenvalues of ``step`` to P's. The map is increasing."""
        teleport = self.teleport
        return teleport / (1 - (1 - teleport) * value) if teleport else value

    def symmetric_twin(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Returns a symmetric T and a scale s, with ``step = T * s / s[:,
        None]``. Both matrices have the same eigenvalues.
        """
        if not _is_symmetric(self.adjacency):
            raise ValueError(
                "The graph is directed, so its spectrum is no real interval "
                "and a kernel says nothing of its filters. Make it undirected"
                " with 'torch_geometric.utils.to_undirected'")

        if _is_symmetric(self.step):
            return (self.step + self.step.T) / 2, np.ones(self.num_nodes)

        degree = self.adjacency.sum(axis=1)
        scale = np.sqrt(np.where(degree > 0, degree, 1))
        twin = diagonal_matrix(scale) @ self.step @ diagonal_matrix(1 / scale)
        if not _is_symmetric(twin):
            raise ValueError(
                f"{self.matrix} is not symmetric on this graph, even when "
                f"scaled by the degrees, so its spectrum may be complex. Use "
                f"a symmetric matrix: no 'top_k', and no negative degree "
                f"with 'random_walk'")
        return (twin + twin.T) / 2, scale

    def _to_scipy(self, edge_index: Tensor, value: Tensor) -> sparse.csr_array:
        # The solvers of SciPy 1.11 take only 32-bit indices.
        dtype = np.int32 if self.num_nodes < 2**31 else np.int64
        source, target = edge_index.cpu().numpy().astype(dtype)
        return sparse.csr_array((to_array(value), (target, source)),
                                shape=(self.num_nodes, self.num_nodes))


def to_array(values: Tensor) -> np.ndarray:
    if values.is_complex():
        raise ValueError("Expected real values. Pass the 'real', 'imag' or "
                         "'abs()' of complex ones")
    return values.detach().cpu().double().numpy()


def _is_symmetric(matrix: sparse.csr_array) -> bool:
    # Weights that were computed in float32 may differ in their last digits.
    return (abs(matrix - matrix.T) > 1e-5 * abs(matrix)).nnz == 0
