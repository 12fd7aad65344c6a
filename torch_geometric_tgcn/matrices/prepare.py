"""Builds the operator of a matrix on a graph, for features such as ``x``."""
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.library import custom_op
from torch_geometric.typing import Adj, OptTensor

from ..backends import TRITON, backend_for
from ..backends.csr import HUB_ENTRIES, Coo, index_dtype
from ..compat import OP_OPTIONS, has_values, is_captured, is_eager
from ..graph.autograd import Sparse
from ..graph.cache import GraphCache
from ..graph.handles import look_up, new_handle
from ..graph.operators import (
    Batched,
    MessageOperator,
    Operator,
    PageRank,
    Send,
    SparseOperator,
    has_hub,
    sum_messages,
)
from ..graph.prepared import PreparedGraph
from ..signals import along_nodes, check_signal, working_dtype
from .base import RepresentingMatrix
from .builtin import AdjacencyMatrix
from .checks import check_graph, check_indices
from .entries import checked_edges, checked_entries, read_edges
from .formats import edges_for, oriented, stored_tensors
from .pagerank import PageRankMatrix, sparse_part
from .resolver import is_built_in

# Without Triton, CUDA does not sort a graph of up to this many edges, such as
# a sampled batch, unless the user says that it will come back.
MAX_UNSORTED_EDGES = 2**19


class GraphOptions(NamedTuple):
    """All that a graph's entries depend on, besides the graph and the matrix.
    """
    num_nodes: int
    dtype: torch.dtype
    flow: str
    fill_value: float | None = None  # A converted `GCNConv` has one.


def graph_operator(matrix: RepresentingMatrix, x: Tensor, graph: Adj,
                   edge_weight: OptTensor = None,
                   flow: str = 'source_to_target') -> Operator:
    """P for a caller that is no layer. The nodes are in the dimension -2."""
    check_signal(x, -2)
    if is_eager() and not x.is_meta:
        options = GraphOptions(x.size(-2), working_dtype(x), flow)
        return sparse_operator(matrix, x, -2, graph, edge_weight, options,
                               GraphCache())
    send = partial(_send_plainly, is_iterated=sparse_part(matrix)[1] > 0)
    return message_operator(matrix, x, -2,
                            *edges_for(x, -2, graph, edge_weight), flow, send)


def message_operator(matrix: RepresentingMatrix, x: Tensor, node_dim: int,
                     edge_index: Tensor, edge_weight: OptTensor, flow: str,
                     send: Send) -> Operator:
    base, teleport = sparse_part(matrix)
    edges, value, diagonal = graph_entries(base, edge_index, edge_weight,
                                           x.size(node_dim), working_dtype(x),
                                           flow)
    P = MessageOperator(edges, value, along_nodes(diagonal, x, node_dim), send)
    return PageRank(P, teleport) if teleport else P


def sparse_operator(matrix: RepresentingMatrix, x: Tensor, node_dim: int,
                    graph: Adj, edge_weight: OptTensor, options: GraphOptions,
                    cache: GraphCache, cached: bool = False) -> Operator:
    """P on a backend's kernels, in an eager call."""
    base, teleport = sparse_part(matrix)
    tensors = stored_tensors(x, graph, edge_weight, options.num_nodes)
    # The values can be cached unless they need a gradient, or come from a
    # user's matrix, which may depend on more than the graph.
    is_constant = is_built_in(base) and not tensors[-1].requires_grad
    uses_cache = x.is_cpu or _is_worth_keeping(matrix, tensors, is_constant,
                                               cached)
    prepared = None
    if is_constant:
        key = _cache_key(base, graph, options)
        inputs = (graph, edge_weight) if cached else None
        if uses_cache:
            build = partial(_prepare, base, graph, edge_weight, options)
            prepared = cache.find(key, tensors, build, inputs)
            if (cached and x.is_cuda and prepared.is_sorted
                    and torch.is_grad_enabled()):
                prepared.t()  # A later capture could not sort it.
        elif inputs and is_captured(x):
            prepared = cache.find_for_capture(key, tensors, inputs)

    if prepared is not None:
        P = SparseOperator(Sparse(prepared))
    elif uses_cache:
        edges, value, diagonal = _entries(base, graph, edge_weight, options)
        pattern = _find_pattern(cache, edges, options.num_nodes)
        P = SparseOperator(Sparse.filled(pattern, value), diagonal[:, None])
    else:
        P = _for_one_call(base, graph, edge_weight, options)
    return _wrapped(P, teleport, x, node_dim)


def compiled_operator(matrix: RepresentingMatrix, x: Tensor, node_dim: int,
                      edge_index: Tensor, edge_weight: OptTensor, flow: str,
                      layer: Tensor) -> Operator:
    """The same under :func:`torch.compile`, for the layer with this handle."""
    base, teleport = sparse_part(matrix)
    graph = (edge_index, edge_weight, x.size(node_dim), working_dtype(x), flow)
    if is_built_in(base) and not (edge_weight is not None
                                  and edge_weight.requires_grad):
        P = SparseOperator(Sparse(_find_graph_op(layer, *graph)))
    else:
        edges, value, diagonal = graph_entries(base, *graph)
        pattern = _find_pattern_op(layer, edges, x.size(node_dim))
        P = SparseOperator(Sparse(pattern, value), diagonal[:, None])
    return _wrapped(P, teleport, x, node_dim)


def _cache_key(matrix: RepresentingMatrix, graph: Adj,
               options: GraphOptions) -> Hashable:
    return repr(matrix), options, getattr(graph, 'layout', None)


def _wrapped(P: Operator, teleport: float, x: Tensor,
             node_dim: int) -> Operator:
    if teleport:
        P = PageRank(P, teleport)
    return P if x.dim() == 2 and not x.is_complex() else Batched(P, node_dim)


def graph_entries(matrix: RepresentingMatrix, edge_index: Tensor,
                  edge_weight: OptTensor, num_nodes: int, dtype: torch.dtype,
                  flow: str,
                  for_kernels: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Returns edges from source to target, their values, and the diagonal.

    A recorded program checks no values. Edges ``for_kernels`` are always
    checked, as a kernel does not mind its bounds.
    """
    if (torch.is_grad_enabled() and is_eager()
            and type(matrix) is not AdjacencyMatrix):
        # As with `GCNConv`, the caller may edit them before the backward pass.
        edge_index = edge_index.to(torch.int64, copy=True)
        if edge_weight is not None and edge_weight.requires_grad:
            edge_weight = edge_weight.clone()
    edges, weight, is_moderate = checked_edges(edge_index, edge_weight,
                                               num_nodes, dtype, for_kernels)
    if is_moderate and is_built_in(matrix):
        return matrix.weights(oriented(edges, flow), weight, num_nodes)
    return checked_entries(matrix, oriented(edges, flow), weight, num_nodes)


def _entries(matrix: RepresentingMatrix, graph: Adj, edge_weight: OptTensor,
             options: GraphOptions,
             for_kernels: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    num_nodes, dtype, flow, fill_value = options
    edges, weight = read_edges(graph, edge_weight, num_nodes, dtype,
                               fill_value)
    return graph_entries(matrix, edges, weight, num_nodes, dtype, flow,
                         for_kernels)


def _prepare(matrix: RepresentingMatrix, graph: Adj, edge_weight: OptTensor,
             options: GraphOptions) -> PreparedGraph:
    edges, value, diagonal = _entries(matrix, graph, edge_weight, options,
                                      for_kernels=True)
    num_nodes = options.num_nodes
    shape = (num_nodes, num_nodes)
    # Triton needs no sort, unless a hub lies on either side of the matrix.
    if backend_for(edges) is TRITON and not (
            len(value) > HUB_ENTRIES and has_hub(edges.flatten(), num_nodes)):
        col, row = _copy(edges, index_dtype(num_nodes)).unbind(0)
        return PreparedGraph(Coo(row, col, _copy(value, value.dtype)), shape,
                             diagonal[:, None])
    is_zero = diagonal.is_cpu and not diagonal.count_nonzero()
    return PreparedGraph.sort(edges[1], edges[0], value, shape,
                              None if is_zero else diagonal[:, None])


def _copy(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _find_pattern(cache: GraphCache, edges: Tensor,
                  num_nodes: int) -> PreparedGraph:
    def build() -> PreparedGraph:
        check_indices(edges, num_nodes)
        return PreparedGraph.pattern_of(edges[1], edges[0],
                                        (num_nodes, num_nodes))

    return cache.find(('pattern', num_nodes), [edges], build)


def _send_plainly(x: Tensor, edge_index: Tensor, edge_weight: Tensor,
                  is_iterated: bool) -> Tensor:
    messages = edge_weight.unsqueeze(-1) * x.index_select(-2, edge_index[0])
    return sum_messages(messages, edge_index[1], x.size(-2), -2, is_iterated)


# Accelerators ################################################################


def _is_worth_keeping(matrix: RepresentingMatrix, tensors: list[Tensor],
                      is_constant: bool, cached: bool) -> bool:
    """Whether an accelerator should prepare the graph for the cache."""
    # A replay could not notice that the edges have changed under the cache.
    if not tensors[0].is_cuda or is_captured(tensors[0]):
        return False
    return (cached or isinstance(matrix, PageRankMatrix)
            or (is_constant and backend_for(tensors[0]) is TRITON)
            or max(t.size(-1) for t in tensors) > MAX_UNSORTED_EDGES)


def _for_one_call(matrix: RepresentingMatrix, graph: Adj,
                  edge_weight: OptTensor,
                  options: GraphOptions) -> SparseOperator:
    """Takes the entries as they come, with as few launches as it can."""
    num_nodes, dtype, flow, fill_value = options
    shift = None
    if type(matrix) is AdjacencyMatrix:  # The input is the matrix.
        edges, value = read_edges(graph, edge_weight, num_nodes, dtype,
                                  fill_value)
        value = None if value is None else _savable(value, dtype)
        if has_values(edges):
            check_graph(edges, value, num_nodes)
        col, row = _savable(edges, edges.dtype).unbind(0)
        if flow == 'target_to_source':  # A flip would be one more launch.
            col, row = row, col
    else:
        edges, value, diagonal = _entries(matrix, graph, edge_weight, options)
        (col, row), shift = edges.unbind(0), diagonal[:, None]

    prepared = PreparedGraph(Coo(row, col, value).with_offsets(),
                             (num_nodes, num_nodes))
    prepared.is_cached = False
    prepared.may_have_hub = (len(row) > HUB_ENTRIES if is_captured(row) else
                             has_hub(row, num_nodes))
    if value is not None and value.requires_grad:
        return SparseOperator(Sparse.filled(prepared, value), shift)
    return SparseOperator(Sparse(prepared), shift)


def _savable(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Autograd refuses to keep a tensor that was made in inference mode."""
    return tensor.to(dtype, copy=tensor.is_inference()
                     and torch.is_grad_enabled())


# Compiled calls ##############################################################


@custom_op('torch_geometric_tgcn::find_graph', **OP_OPTIONS)
def _find_graph_op(layer: Tensor, edge_index: Tensor, edge_weight: OptTensor,
                   num_nodes: int, dtype: torch.dtype, flow: str) -> Tensor:
    # It always goes by content: a compiled program reuses its tensors, and
    # keeps no version counter of them.
    owner = look_up(layer)()
    base, _ = sparse_part(owner.matrix)
    options = GraphOptions(num_nodes, dtype, flow)
    return new_handle(owner._cache.find(
        _cache_key(base, edge_index, options),
        [edge_index] if edge_weight is None else [edge_index, edge_weight],
        partial(_prepare, base, edge_index, edge_weight, options)))


@custom_op('torch_geometric_tgcn::find_pattern', **OP_OPTIONS)
def _find_pattern_op(layer: Tensor, edge_index: Tensor,
                     num_nodes: int) -> Tensor:
    return new_handle(_find_pattern(look_up(layer)()._cache, edge_index,
                                    num_nodes))


_find_graph_op.register_fake(lambda layer, *_: layer.new_empty(1))
_find_pattern_op.register_fake(lambda layer, *_: layer.new_empty(1))
