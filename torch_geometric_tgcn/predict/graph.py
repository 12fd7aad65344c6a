"""Reads a user's edges, as they are given and both ways."""
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import OptTensor

from ..matrices.checks import implied_num_nodes
from ..matrices.entries import read_graph
from ..matrices.writer import holds_matrix, stored_graph

# PyG's own names for labels, splits and bookkeeping.
NO_INPUTS = ('y', 'batch', 'ptr', 'node_type', 'edge_type', 'edge_label',
             'n_id', 'e_id', 'input_id')
# Saved predictors hold these names.
Reading = Literal['as given', 'undirected', 'version 1']


class Edges(NamedTuple):
    """What a layer takes after ``x``. The weights have a mean of 1."""
    index: Tensor  # type: ignore[assignment]
    weight: OptTensor

    @staticmethod
    def of(matrix: csr_array, is_weighted: bool) -> 'Edges':
        entries = matrix.tocoo()
        index = torch.from_numpy(np.stack([entries.col, entries.row]))
        if not is_weighted or matrix.nnz == 0:
            return Edges(index, None)
        return Edges(index, torch.from_numpy(
            entries.data / entries.data.mean()).float())

    def to(self, device: torch.device) -> 'Edges':
        return Edges(self.index.to(device),
                     None if self.weight is None else self.weight.to(device))


class Graph(NamedTuple):
    """The edges without loops. A row holds a node's sources.

    Repeated edges add up. In ``both_ways``, the heavier direction counts,
    unless the edges are read as undirected and so add up in either direction.
    """
    given: csr_array
    both_ways: csr_array
    is_directed: bool
    is_weighted: bool  # By weights that differ, or by repeats.
    weights_differ: bool

    @staticmethod
    def of(data: Data, reading: Reading = 'as given') -> 'Graph':
        if (size := count_nodes(data)) == 0:
            raise ValueError("'data' has no nodes")
        if holds_matrix(data):
            raise ValueError("A transform has written a matrix into these "
                             "edges. Pass the graph as it was before")
        edges, weight = (part.detach().numpy() for part in read_graph(
            *stored_graph(data), size, torch.float64))
        if (weight < 0).any():
            raise ValueError("An edge has a negative weight. Weights tell how"
                             " strongly two nodes are tied: drop the signs, "
                             "or those edges")
        kept = (edges[0] != edges[1]) & (weight > 0)
        source, target = (end.astype(np.int32)[kept] for end in edges)
        weight = weight[kept]
        given = csr_array((weight, (target, source)), shape=(size, size))
        if reading == 'version 1':
            return _as_version_1(given, weight, source < target)
        weights_differ = _varies(weight)
        del source, target, weight  # On a large graph, they set the peak.
        both_ways, reverse = given, given.T.tocsr()
        is_directed = not all(
            np.array_equal(getattr(given, part), getattr(reverse, part))
            for part in ('indptr', 'indices', 'data'))
        if is_directed and reading == 'undirected':
            given = both_ways = given + reverse
            is_directed = False
        elif is_directed:
            both_ways = given.maximum(reverse)
        return Graph(given, both_ways, is_directed, _varies(given.data),
                     weights_differ)

    @property
    def num_nodes(self) -> int:
        return self.given.shape[0]

    def degrees(self) -> np.ndarray:
        return np.diff(self.both_ways.indptr)

    def neighbor_mean(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean over each node's neighbours, or 0 without any."""
        total = self.both_ways.sum(axis=1)
        return self.both_ways @ values / np.where(total > 0, total, 1)


def _as_version_1(given: csr_array, weight: np.ndarray,
                  is_upward: np.ndarray) -> Graph:
    """Reads the edges as the predictors in files of version 1 learnt them.

    Repeats of one weight count once. There are no directions if all edges are
    mirrored, or if all lead to later rows, or all to earlier ones.
    """
    if not (is_weighted := _varies(weight)):
        given.data[:] = weight[:1]
    both_ways = given.maximum(given.T)
    is_directed = _varies(is_upward) and given.nnz < both_ways.nnz
    return Graph(given if is_directed else both_ways, both_ways, is_directed,
                 is_weighted, is_weighted)


def _varies(values: np.ndarray) -> bool:
    return bool((values != values[:1]).any())


def count_nodes(data: Data) -> int:
    if data.edge_index is None and 'adj_t' not in data:
        raise ValueError("'data' needs a graph, as 'data.edge_index' or "
                         "'data.adj_t'")
    if data.x is not None:
        return len(data.x)
    if any(key in data for key in ('num_nodes', 'adj_t', 'pos', 'batch')):
        return data.num_nodes
    for key in ('y', 'train_mask', 'test_mask'):
        if isinstance(value := data.get(key), Tensor) and value.dim() > 0:
            return len(value)
    return implied_num_nodes(data.edge_index)


def has_weights(data: Data) -> bool:
    return data.edge_weight is not None or 'adj_t' in data


def refuse_unread(data: Data, graph: Graph) -> None:
    """Raises if features or weights are missing, but other attributes might
    be meant as those. ``from_networkx`` keeps each under its own name."""
    has_table = data.x is not None and np.ndim(data.x) > 1
    if not has_table and (keys := _attributes(data, graph.num_nodes)):
        raise ValueError(
            f"The predictor reads features only from 'data.x', and would miss "
            f"the nodes' attributes {keys}. Make them columns of 'data.x', as "
            f"'from_networkx(G, group_node_attrs=...)' does, or delete them")
    if data.edge_weight is not None or graph.weights_differ:
        return
    keys = _attributes(data, data.num_edges)
    # Several columns are summed up, but one may be meant as the weights.
    if ('edge_attr' in keys and data.num_edge_features > 1
            and data.edge_index is not None):
        keys.remove('edge_attr')
    if data.num_edges == graph.num_nodes:  # Only the names can tell.
        keys = [key for key in keys if 'edge' in key or key == 'weight']
    if keys:
        place = ("the values of 'data.adj_t'" if 'adj_t' in data else
                 "'data.edge_weight'")
        raise ValueError(
            f"The predictor reads weights only from {place}, and would miss "
            f"the edges' attributes {keys}. Put the column that says how "
            f"strong a tie is there, or delete them. Several other columns go "
            f"into 'data.edge_attr', beside an 'edge_index'")


def _attributes(data: Data, length: int) -> list[str]:
    """The possible inputs that have this many rows, and not all the same."""
    def varies(value: object) -> bool:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            return value.shape[:1] == (length, ) and bool(
                (value != value[:1]).any())
        return isinstance(value, list | np.ndarray) and len(value) == length

    return [key for key, value in data
            if key not in ('x', 'edge_weight', *NO_INPUTS)
            and not key.endswith('_mask') and varies(value)]
