"""Reads every graph format of PyG as one list of edges."""
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.index import ptr2index
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor

from ..compat import in_script, nothing
from ..signals import check_signal


def edges_for(x: Tensor, node_dim: int, graph: Adj,
              edge_weight: OptTensor) -> tuple[Tensor, OptTensor]:
    """As :func:`to_edges`, for the graph of the features ``x``."""
    check_signal(x, node_dim)
    edge_index, edge_weight = to_edges(graph, edge_weight, x.size(node_dim))
    check_device(x, edge_index)
    return edge_index, edge_weight


def stored_tensors(x: Tensor, graph: Adj, edge_weight: OptTensor,
                   num_nodes: int) -> list[Tensor]:
    """The dense tensors that hold the graph of ``x``, with any weights last.

    It checks types and shapes, and converts nothing.
    """
    tensors: list[Tensor]
    if isinstance(graph, SparseTensor):
        _check_sparse([graph.size(0), graph.size(1)], edge_weight, num_nodes)
        tensors = [part for part in graph.csr() if part is not None]
    elif is_torch_sparse_tensor(graph):
        _check_sparse(list(graph.shape), edge_weight, num_nodes)
        tensors = sparse_tensors(graph)
    else:
        if type(graph) is not Tensor:
            graph = to_edges(graph, None, num_nodes)[0]
        _check_shapes(graph, edge_weight)
        tensors = [graph] if edge_weight is None else [graph, edge_weight]
    check_device(x, tensors[0])
    return tensors


def sparse_tensors(matrix: Tensor) -> list[Tensor]:
    """The indices and the values that a sparse torch matrix stores."""
    if matrix.layout == torch.sparse_csr:
        return [matrix.crow_indices(), matrix.col_indices(), matrix.values()]
    if matrix.layout == torch.sparse_csc:
        return [matrix.ccol_indices(), matrix.row_indices(), matrix.values()]
    matrix = matrix.coalesce()
    return [matrix.indices(), matrix.values()]


def to_edges(graph: Adj, edge_weight: OptTensor,
             num_nodes: int) -> tuple[Tensor, OptTensor]:
    """Returns a plain ``edge_index`` and flat weights, in stored order.

    It checks types and shapes, and reads no value.
    """
    if isinstance(graph, SparseTensor):
        _check_sparse([graph.size(0), graph.size(1)], edge_weight, num_nodes)
        target, source, edge_weight = graph.coo()
        edge_index = torch.stack([source, target])
    elif not isinstance(graph, Tensor):
        raise TypeError("'edge_index' must be a tensor of shape [2, E] or a "
                        "sparse matrix. Convert it with 'torch.as_tensor'")
    elif is_torch_sparse_tensor(graph):
        _check_sparse(list(graph.shape), edge_weight, num_nodes)
        target, source, edge_weight = sparse_entries(graph)
        # `torch.compile` fails on a view of a sparse tensor.
        edge_weight = edge_weight.clone()
        edge_index = torch.stack([source, target])
    else:
        edge_index = _unwrap(graph)

    if not torch.jit.is_tracing():  # A trace would fix the shapes.
        _check_shapes(edge_index, edge_weight)
    if edge_weight is not None:
        edge_weight = edge_weight.flatten()
    return edge_index, edge_weight


def sparse_entries(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the rows, columns and values of a sparse torch matrix."""
    parts = sparse_tensors(matrix)
    if matrix.layout == torch.sparse_csr:
        return ptr2index(parts[0]), parts[1], parts[2]
    if matrix.layout == torch.sparse_csc:
        return parts[1], ptr2index(parts[0]), parts[2]
    return parts[0][0], parts[0][1], parts[1]


def oriented(edge_index: Tensor, flow: str) -> Tensor:
    return edge_index.flip(0) if flow == 'target_to_source' else edge_index


def fill_weights(edge_index: Tensor, edge_weight: OptTensor,
                 dtype: torch.dtype) -> Tensor:
    if edge_weight is None:
        return edge_index.new_ones([edge_index.size(1)], dtype=dtype)
    return edge_weight.to(dtype)


def check_device(x: Tensor, index: Tensor) -> None:
    if index.device != x.device:
        raise ValueError("'x' and the graph are on different devices. Move "
                         "them to one")


@in_script(nothing)
def _check_shapes(edge_index: Tensor, edge_weight: OptTensor) -> None:
    if edge_index.layout != torch.strided:
        raise ValueError(f"The layout '{edge_index.layout}' is not supported."
                         f" Convert the graph with 'to_sparse_coo()'")
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise ValueError(
            f"'edge_index' must hold int64 or int32 node indices (got "
            f"{edge_index.dtype}). Call '.long()' on indices, or "
            f"'.to_sparse()' on a dense adjacency matrix")
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"'edge_index' must have the shape [2, E] (got "
            f"{list(edge_index.shape)}). Transpose a list of pairs with "
            f"'.t()'")
    if edge_weight is None:
        return
    if (not isinstance(edge_weight, Tensor) or edge_weight.is_complex()
            or edge_weight.layout != torch.strided):
        raise TypeError("'edge_weight' must be a dense tensor of real numbers."
                        " Convert it with 'torch.as_tensor'")
    num_edges = edge_index.size(1)
    if (edge_weight.dim() == 0 or edge_weight.size(0) != num_edges
            or edge_weight.shape[1:] not in ((), (1, ))):
        raise ValueError(
            f"'edge_weight' has the shape {list(edge_weight.shape)}, but the "
            f"graph has {num_edges} edges. Pass one weight for each edge")
    if edge_weight.device != edge_index.device:
        raise ValueError(
            f"'edge_weight' is on '{edge_weight.device}' and 'edge_index' on "
            f"'{edge_index.device}'. Move them to one device")


def _check_sparse(shape: list[int], edge_weight: OptTensor,
                  num_nodes: int) -> None:
    if len(shape) != 2:
        raise ValueError(f"A sparse 'adj_t' must have 2 dimensions (got "
                         f"{len(shape)}). Pass one [N, N] matrix")
    if edge_weight is not None:
        raise ValueError("'edge_weight' was given beside a sparse matrix. "
                         "Store the weights as the matrix's values")
    if shape[0] != num_nodes or shape[1] != num_nodes:
        raise ValueError(
            f"The sparse matrix has the shape [{shape[0]}, {shape[1]}], but "
            f"there are {num_nodes} nodes. Pass a square matrix of that size:"
            f" bipartite graphs are not supported")


def _unchanged(edge_index: Tensor) -> Tensor:
    return edge_index


@in_script(_unchanged)
def _unwrap(edge_index: Tensor) -> Tensor:
    if not isinstance(edge_index, EdgeIndex):
        return edge_index
    return edge_index.as_tensor()
