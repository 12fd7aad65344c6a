"""Reweighs edges so that our rule for self loops gives ``GCNConv``'s result.

Layers converted from a trained ``GCNConv`` use this to keep their outputs.
"""
import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor

from ..compat import has_values, may_hold_any
from ..signals import working_dtype
from .checks import check_indices
from .formats import fill_weights


def gcnconv_weights(graph: Adj, edge_index: Tensor, edge_weight: OptTensor,
                    x: Tensor, node_dim: int,
                    added_weight: float) -> OptTensor:
    num_nodes = x.size(node_dim)
    is_loop = edge_index[0] == edge_index[1]
    if added_weight == 1 and not may_hold_any(is_loop):
        return edge_weight
    if has_values(edge_index):
        check_indices(edge_index, num_nodes)

    weight = fill_weights(edge_index, edge_weight, working_dtype(x))
    if isinstance(graph, SparseTensor):  # Loops are replaced.
        return (weight.masked_fill(is_loop, added_weight) *
                _counts(edge_index, is_loop, num_nodes))
    if is_torch_sparse_tensor(graph):  # Loops gain the added weight.
        return weight + added_weight * (
            is_loop & _counts(edge_index, is_loop, num_nodes))

    if edge_weight is None:  # `improved` is ignored; P is scale-free.
        weight = weight * added_weight
    return weight * _counts(edge_index, is_loop, num_nodes)


def _counts(edge_index: Tensor, is_loop: Tensor, num_nodes: int) -> Tensor:
    """False for each self loop but a node's last one."""
    node = edge_index[1].long()
    position = torch.ones_like(node).cumsum(0) * is_loop
    last = node.new_zeros(num_nodes).scatter_reduce(0, node, position, 'amax')
    return ~is_loop | (position == last.index_select(0, node))
