"""Writes a representing matrix into a ``Data`` object, and reads it back."""
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.data import Data
from torch_geometric.typing import Adj, OptTensor

from ..compat import forget_slices
from ..signals import working_dtype
from .checks import implied_num_nodes
from .degree import row_sums
from .entries import checked_entries, read_graph

if TYPE_CHECKING:
    from .base import RepresentingMatrix

# PyG's layers that normalise the graph with no option to say so.
ALWAYS_NORMALIZE = (nn.ARMAConv, nn.ChebConv, nn.MixHopConv, nn.SGConv,
                    nn.SSGConv)


def write_matrix(data: Data, matrix: 'RepresentingMatrix') -> Data:
    name = type(matrix).__name__
    if not isinstance(data, Data):
        raise TypeError(f"{name} transforms a 'Data' object (got "
                        f"'{type(data).__name__}'). Call 'to_homogeneous()' "
                        f"on a heterogeneous graph")
    if data.edge_index is None or 'adj_t' in data:
        raise ValueError(f"{name} needs the graph as 'data.edge_index' alone."
                         f" Apply it before 'ToSparseTensor'")
    if holds_matrix(data):
        raise second_normalisation(name, "Apply one matrix transform only")
    refuse_unclear_weights(data, name)

    num_nodes = data.num_nodes
    if 'num_nodes' not in data and not data.node_attrs():
        implied_num_nodes(data.edge_index)  # Refuses a stray index.
    is_double = any(working_dtype(value) == torch.float64 for value in
                    (data.x, data.edge_weight) if isinstance(value, Tensor))
    edges, weight = read_graph(data.edge_index, data.edge_weight, num_nodes,
                               torch.float64 if is_double else torch.float32)
    edge_index, value, diagonal = checked_entries(matrix, edges, weight,
                                                  num_nodes)

    others = other_edge_attributes(data)
    unclear = [key for key in others if 'edge' not in key]
    if unclear and data.num_edges == 1:
        raise ValueError(
            f"On a graph of one edge, {unclear} may describe the edge or the "
            f"graph. Put 'edge' in the name of an edge attribute, and make a "
            f"graph's attribute a Python number or add it afterwards")
    if others and not torch.equal(edge_index, edges):
        raise ValueError(f"{name} replaces the edges, so {others} would no "
                         f"longer match them. Delete these attributes first")

    loops = diagonal.nonzero().flatten()
    for key in others:
        data[key] = pad_edge_attribute(data, key, loops.numel())
    data.edge_index = torch.cat([edge_index, loops.expand(2, -1)], dim=1)
    data.degree = row_sums(edges, weight, num_nodes)
    _write_entries(data, torch.cat([value, diagonal[loops]]), num_nodes)
    forget_slices(data)
    return data


def _write_entries(data: Data, value: Tensor, num_nodes: int) -> None:
    """Adds the weights, and what ``RescaleSampled`` needs of each row."""
    source, target = data.edge_index
    loops = (source == target).nonzero().flatten()
    nodes = target[loops]
    data.num_entries = target.bincount(minlength=num_nodes)
    data.diagonal = row_sums(nodes.expand(2, -1), value[loops], num_nodes)
    # A node's loops get equal shares, so that a later edit shows in each.
    data.loop_weight = data.diagonal / nodes.bincount(
        minlength=num_nodes).clamp(min=1)
    data.edge_weight = value.index_put_((loops, ), data.loop_weight[nodes])


def holds_matrix(data: Data) -> bool:
    """Whether the graph is a matrix that a transform wrote."""
    return 'diagonal' in data and 'num_entries' in data


def refuse_second_normalisation(model: torch.nn.Module, data: Data,
                                reader: str) -> None:
    """Raises if the graph holds P, and a layer would take it for A."""
    if not holds_matrix(data):
        return
    for layer in model.modules():
        # In `SAGEConv`, the option is about the output.
        if isinstance(layer, ALWAYS_NORMALIZE) or (
                isinstance(layer, nn.MessagePassing)
                and not isinstance(layer, nn.SAGEConv)
                and getattr(layer, 'normalize', False)):
            raise second_normalisation(
                f"'{type(layer).__name__}' in {reader}",
                "Set 'normalize=False', or leave the transform out")


def second_normalisation(subject: str, mend: str) -> ValueError:
    return ValueError(
        f"A transform has already written a matrix into these edges, which "
        f"{subject} would normalise again. {mend}. To take that matrix as a "
        f"new graph, delete 'data.diagonal'")


def refuse_unclear_weights(data: Data, reader: str) -> None:
    """PyG's data sets keep weights in ``edge_attr``, and features too."""
    attr = data.edge_attr
    if (data.edge_weight is None and isinstance(attr, Tensor)
            and attr.shape[1:] in ((), (1, )) and (attr != 1).any()):
        raise ValueError(
            f"'data.edge_attr' has one value for each edge, and {reader} "
            f"cannot tell whether these are weights. If so, set "
            f"'data.edge_weight = data.edge_attr'. If not, delete or rename "
            f"it, or set 'data.edge_weight' to ones")


def graph_of(data: Data, reader: str) -> tuple[Adj, OptTensor]:
    """The graph and its weights, as a layer takes them."""
    if data.x is None or (data.edge_index is None and 'adj_t' not in data):
        raise ValueError(f"{reader} needs 'data.x', and a graph as "
                         f"'data.edge_index' or 'data.adj_t'")
    refuse_unclear_weights(data, reader)
    return stored_graph(data)


def stored_graph(data: Data) -> tuple[Adj | None, OptTensor]:
    if 'adj_t' not in data:
        return data.edge_index, data.edge_weight
    # `ToSparseTensor` may leave a copy of the edges and their weights.
    return data.adj_t, data.edge_weight if data.edge_index is None else None


def other_edge_attributes(data: Data) -> list[str]:
    # PyG goes by length, which labels may share by chance.
    return [
        key for key in data.edge_attrs()
        if key not in ('edge_index', 'edge_weight', 'y')
        and not key.endswith('label_index') and f'{key}_index' not in data
    ]


def pad_edge_attribute(data: Data, key: str, count: int,
                       fill: int = 0) -> Tensor:
    value = data[key]
    if count == 0:
        return value
    if not isinstance(value, Tensor):
        raise ValueError(f"The edge attribute '{key}' cannot be extended to "
                         f"the added self loops. Make it a tensor, or delete "
                         f"it first")
    dim = data.__cat_dim__(key, value)
    shape = list(value.shape)
    shape[dim] = count
    return torch.cat([value, value.new_full(shape, fill)], dim=dim)
