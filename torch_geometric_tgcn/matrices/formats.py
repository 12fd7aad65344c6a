"""Reads every graph format of PyG as one list of edges."""
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.index import ptr2index
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor

from ..compat import in_script, nothing, unless_traced
from ..signals import check_signal


def edges_for(x: Tensor, node_dim: int, graph: Adj,
              edge_weight: OptTensor) -> tuple[Tensor, OptTensor]:
    """As :func:`to_edges`, for the graph of the features ``x``."""
    check_signal(x, node_dim)
    edge_index, edge_weight = to_edges(graph, edge_weight, x.size(node_dim))
    if edge_index.device != x.device:
        raise ValueError("'x' and the graph are on different devices. Move "
                         "them to one")
    return edge_index, edge_weight


def to_edges(graph: Adj, edge_weight: OptTensor,
             num_nodes: int) -> tuple[Tensor, OptTensor]:
    """Returns a plain ``edge_index`` and flat weights, in stored order.

    It checks types and shapes, and reads no value.
    """
    if isinstance(graph, SparseTensor):
        _check_sparse(graph.size(0), graph.size(1), edge_weight, num_nodes)
        target, source, edge_weight = graph.coo()
        edge_index = torch.stack([source, target])
    elif not isinstance(graph, Tensor):
        raise TypeError("'edge_index' must be a tensor of shape [2, E] or a "
                        "sparse matrix. Convert it with 'torch.as_tensor'")
    elif is_torch_sparse_tensor(graph):
        if graph.dim() != 2:
            raise ValueError(f"A sparse 'adj_t' must have 2 dimensions (got "
                             f"{graph.dim()}). Pass one [N, N] matrix")
        _check_sparse(graph.size(0), graph.size(1), edge_weight, num_nodes)
        target, source, edge_weight = sparse_entries(graph)
        # `torch.compile` fails on a view of a sparse tensor.
        edge_weight = edge_weight.clone()
        edge_index = torch.stack([source, target])
    else:
        edge_index = _unwrap(graph)

    _check_shapes(edge_index, edge_weight)
    if edge_weight is not None:
        edge_weight = edge_weight.flatten()
    return edge_index, edge_weight


def sparse_entries(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the rows, columns and values of a sparse torch matrix."""
    if matrix.layout == torch.sparse_csr:
        return (ptr2index(matrix.crow_indices()), matrix.col_indices(),
                matrix.values())
    if matrix.layout == torch.sparse_csc:
        return (matrix.row_indices(), ptr2index(matrix.ccol_indices()),
                matrix.values())
    matrix = matrix.coalesce()
    return matrix.indices()[0], matrix.indices()[1], matrix.values()


def oriented(edge_index: Tensor, flow: str) -> Tensor:
    return edge_index.flip(0) if flow == 'target_to_source' else edge_index


def fill_weights(edge_index: Tensor, edge_weight: OptTensor,
                 dtype: torch.dtype) -> Tensor:
    if edge_weight is None:
        return edge_index.new_ones([edge_index.size(1)], dtype=dtype)
    return edge_weight.to(dtype)


@unless_traced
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


def _check_sparse(num_rows: int, num_cols: int, edge_weight: OptTensor,
                  num_nodes: int) -> None:
    if edge_weight is not None:
        raise ValueError("'edge_weight' was given beside a sparse matrix. "
                         "Store the weights as the matrix's values")
    if num_rows != num_nodes or num_cols != num_nodes:
        raise ValueError(
            f"The sparse matrix has the shape [{num_rows}, {num_cols}], but "
            f"there are {num_nodes} nodes. Pass a square matrix of that size:"
            f" bipartite graphs are not supported")


def _unchanged(edge_index: Tensor) -> Tensor:
    return edge_index


@in_script(_unchanged)
def _unwrap(edge_index: Tensor) -> Tensor:
    if not isinstance(edge_index, EdgeIndex):
        return edge_index
    return edge_index.as_tensor()
