"""Builds the operator of a matrix on a graph, for features such as ``x``."""
from functools import partial

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..compat import (
    has_values,
    is_captured,
    is_compiled,
    is_eager,
    must_repeat,
)
from ..kernels import gpu
from ..matrices import (
    AdjacencyMatrix,
    PageRankMatrix,
    RepresentingMatrix,
    is_built_in,
    sparse_part,
)
from ..matrices.checks import check_graph
from ..matrices.entries import graph_entries
from ..matrices.formats import edges_for
from ..signals import along_nodes, working_dtype
from .base import Operator
from .edges import EdgeList, Send, has_hub, send_plainly
from .pagerank import PageRank
from .products import Sparse, filled
from .rows import CompressedRows, OnColumns
from .source import Source
from .unsorted import SMALL_EDGES, Entries, Unsorted

# Where a cached matrix needs a sort, CUDA builds none for a graph of up to
# this many edges while its size is new, as a sampled batch's is.
BATCH_EDGES = 2**19


def has_kernels(x: Tensor) -> bool:
    """Whether this call can do without PyG's message passing."""
    if is_compiled():
        return x.is_cpu or x.is_cuda
    return is_eager() and not x.is_meta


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
    num_nodes = x.size(node_dim)
    edges, value, diagonal = graph_entries(sparse, edge_index, edge_weight,
                                           num_nodes, working_dtype(x), flow)
    P = EdgeList(edges, value, along_nodes(diagonal, x, node_dim), send,
                 () if has_hub(edges[1], num_nodes) else ('no hub', ))
    return PageRank(P, teleport) if teleport else P


def row_operator(matrix: RepresentingMatrix, x: Tensor, node_dim: int,
                 edge_index: Tensor, edge_weight: OptTensor, flow: str,
                 source: Source) -> Operator:
    sparse, teleport = sparse_part(matrix)
    num_nodes = x.size(node_dim)
    graph = (edge_index, edge_weight, num_nodes, working_dtype(x), flow)
    P: Operator
    is_constant = is_built_in(sparse) and not (edge_weight is not None
                                               and edge_weight.requires_grad)
    if not (x.is_cpu or _is_worth_keeping(matrix, edge_index, source,
                                          is_constant)):
        P = _unsorted(sparse, *graph, source, teleport > 0)
    elif is_constant:
        P = CompressedRows(Sparse(source.constant(*graph)))
    else:  # These values need a gradient, or depend on more than the graph.
        edges, value, diagonal = graph_entries(sparse, *graph)
        P = CompressedRows(filled(source.pattern(edges, num_nodes), value),
                           diagonal.unsqueeze(1))
    if teleport:
        P = PageRank(P, teleport)
    return P if x.dim() == 2 and not x.is_complex() else OnColumns(P, node_dim)


def _is_worth_keeping(matrix: RepresentingMatrix, edge_index: Tensor,
                      source: Source, is_constant: bool) -> bool:
    """Whether an accelerator should build a matrix for the cache."""
    if is_compiled():
        return True
    # A replay could not notice that the edges have changed under the cache.
    if not edge_index.is_cuda or is_captured(edge_index):
        return False
    if is_constant and gpu.are_used(edge_index):  # That takes no sort.
        return True
    num_edges = edge_index.size(1)
    if isinstance(matrix, PageRankMatrix) or num_edges > BATCH_EDGES:
        return True
    return num_edges > SMALL_EDGES and (must_repeat()
                                        or source.holder.has_met(num_edges))


def _unsorted(matrix: RepresentingMatrix, edge_index: Tensor,
              edge_weight: OptTensor, num_nodes: int, dtype: torch.dtype,
              flow: str, source: Source, is_iterated: bool) -> Unsorted:
    if type(matrix) is AdjacencyMatrix:  # The input is the matrix.
        value = None if edge_weight is None else _savable(edge_weight, dtype)
        if has_values(edge_index):
            check_graph(edge_index, value, num_nodes)
        ends, shift = _savable(edge_index, edge_index.dtype).unbind(0), None
        if flow == 'target_to_source':
            ends = ends[::-1]
    else:
        edges, value, diagonal = graph_entries(matrix, edge_index, edge_weight,
                                               num_nodes, dtype, flow)
        ends, shift = edges.unbind(0), diagonal.unsqueeze(1)
    if is_captured(edge_index):  # The warm-up has to tell.
        has_long_sums = source.holder.may_have_hub(ends[1])
    else:
        has_long_sums = has_hub(ends[1], num_nodes)
    return Unsorted(Entries.of(ends[0], ends[1], value), shift, is_iterated
                    or has_long_sums)


def _savable(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Autograd refuses to keep a tensor that was made in inference mode."""
    return tensor.to(dtype, copy=tensor.is_inference()
                     and torch.is_grad_enabled())
