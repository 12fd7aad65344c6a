"""A representing matrix on one graph, in the form that a route needs."""
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..execution import is_compiled
from ..matrices import is_built_in
from ..matrices.checks import check_matrix, check_matrix_shapes, read_graph
from ..matrices.formats import fill_weights
from . import compiled
from .csr import Csr, FilledCsr
from .product import product
from .source import CsrSource


class EdgeList(NamedTuple):
    """The matrix over the caller's edges, in the caller's order."""
    edge_index: Tensor
    edge_weight: Tensor
    diagonal: Tensor
    was_sparse: bool


class CsrOperator:
    """The matrix in compressed rows.

    Args:
        matrix: The matrix, or its handle under :func:`torch.compile`.
        entries: Values for the matrix's pattern, which get a gradient.
        diagonal: Added to the matrix, with a gradient. Its shape is [N, 1].
    """
    def __init__(self, matrix: Csr | Tensor, entries: OptTensor = None,
                 diagonal: OptTensor = None) -> None:
        self.matrix, self.entries, self.diagonal = matrix, entries, diagonal

    def multiply(self, x: Tensor, shift: OptTensor = None,
                 add: OptTensor = None) -> Tensor:
        """Returns ``matrix @ x + shift * x + add`` for an x of [N, F]."""
        if self.diagonal is not None:
            shift = self.diagonal if shift is None else self.diagonal + shift
        if isinstance(self.matrix, Tensor):
            return compiled.product(self.matrix, self.entries, x, shift, add,
                                    False)
        return product(self.matrix, self.entries, x, shift, add)


if TYPE_CHECKING:
    Operator: TypeAlias = EdgeList | CsrOperator
else:  # TorchScript reads this, and only ever meets an edge list.
    Operator = EdgeList


def constant_matrix(P: Operator) -> Csr | None:
    """The whole matrix, if it is at hand and needs no gradient."""
    if (isinstance(P, CsrOperator) and isinstance(P.matrix, Csr)
            and P.diagonal is None):
        return P.matrix
    return None


def csr_operator(source: CsrSource, edge_index: Tensor, edge_weight: OptTensor,
                 num_nodes: int, dtype: torch.dtype,
                 flipped: bool) -> CsrOperator:
    matrix = source.matrix
    is_learned = edge_weight is not None and edge_weight.requires_grad
    if is_built_in(matrix) and not is_learned:
        arguments = (edge_index, edge_weight, num_nodes, dtype, flipped)
        if is_compiled():
            return CsrOperator(compiled.find_constant(source.token,
                                                      *arguments))
        return CsrOperator(source.constant(*arguments))

    # These values are not a function of the graph alone, or need a gradient.
    if is_compiled():
        weight = fill_weights(edge_index, edge_weight, dtype)
        edges = compiled.checked_edges(edge_index, weight.detach(),
                                       num_nodes).long()
    else:
        edges, weight = read_graph(edge_index, edge_weight, num_nodes, dtype)
    edges, weight, diagonal = matrix.step_weights(
        edges.flip(0) if flipped else edges, weight, num_nodes)
    check = check_matrix_shapes if is_compiled() else check_matrix
    check(type(matrix).__name__, edges, weight, diagonal, num_nodes)
    weight, diagonal = weight.to(dtype), diagonal.to(dtype).unsqueeze(1)

    if is_compiled():
        handle = compiled.find_pattern(source.token, edges, num_nodes)
        return CsrOperator(handle, weight, diagonal)
    if weight.requires_grad:
        filled = FilledCsr(source.pattern(edges, num_nodes), weight)
        return CsrOperator(filled, weight, diagonal)
    constant = source.constant(edges, weight, num_nodes, dtype, flipped=False,
                               as_given=True)
    return CsrOperator(constant, None, diagonal)
