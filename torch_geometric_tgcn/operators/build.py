"""Builds the operator of a matrix on a graph, for features such as ``x``."""
from functools import partial

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..compat import is_compiled, is_eager
from ..matrices import RepresentingMatrix, is_built_in, sparse_part
from ..matrices.checks import checked_edges, checked_entries
from ..matrices.formats import edges_for
from ..signals import working_dtype
from .base import Operator
from .edges import EdgeList, Send, send_plainly
from .pagerank import PageRank
from .products import Sparse, filled
from .rows import CompressedRows, OnColumns
from .source import Source


def has_kernels(x: Tensor) -> bool:
    """Whether this call can take the fast route."""
    return (x.is_cpu or x.is_cuda) and (is_compiled() or is_eager())


def graph_operator(matrix: RepresentingMatrix, x: Tensor, graph: Adj,
                   edge_weight: OptTensor = None,
                   flow: str = 'source_to_target') -> Operator:
    """P for a caller that is no layer. The nodes are in the dimension -2."""
    edges, weight = edges_for(x, -2, graph, edge_weight)
    if has_kernels(x):
        return row_operator(matrix, x, -2, edges, weight, flow, Source(matrix))
    send = partial(send_plainly, is_iterated=sparse_part(matrix)[1] > 0)
    return edge_operator(matrix, x, -2, edges, weight, flow, send)


def edge_operator(matrix: RepresentingMatrix, x: Tensor, node_dim: int,
                  edge_index: Tensor, edge_weight: OptTensor, flow: str,
                  send: Send) -> Operator:
    sparse, teleport = sparse_part(matrix)
    entries = _entries(sparse, x, node_dim, edge_index, edge_weight, flow)
    P = EdgeList(*entries, node_dim, send)
    return PageRank(P, teleport) if teleport else P


def row_operator(matrix: RepresentingMatrix, x: Tensor, node_dim: int,
                 edge_index: Tensor, edge_weight: OptTensor, flow: str,
                 source: Source) -> Operator:
    sparse, teleport = sparse_part(matrix)
    num_nodes, dtype = x.size(node_dim), working_dtype(x)
    P: Operator
    if is_built_in(sparse) and not (edge_weight is not None
                                    and edge_weight.requires_grad):
        P = CompressedRows(Sparse(source.constant(edge_index, edge_weight,
                                                  num_nodes, dtype, flow)))
    else:  # These values need a gradient, or depend on more than the graph.
        edges, value, diagonal = _entries(sparse, x, node_dim, edge_index,
                                          edge_weight, flow)
        P = CompressedRows(filled(source.pattern(edges, num_nodes), value),
                           diagonal.unsqueeze(1))
    if teleport:
        P = PageRank(P, teleport)
    return P if x.dim() == 2 and not x.is_complex() else OnColumns(P, node_dim)


def _entries(matrix: RepresentingMatrix, x: Tensor, node_dim: int,
             edge_index: Tensor, edge_weight: OptTensor,
             flow: str) -> tuple[Tensor, Tensor, Tensor]:
    num_nodes = x.size(node_dim)
    graph = checked_edges(edge_index, edge_weight, num_nodes, working_dtype(x),
                          flow)
    return checked_entries(matrix, *graph, num_nodes)
