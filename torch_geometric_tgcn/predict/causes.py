"""Finds what a score or a prediction rests on, by taking things away."""
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..features import with_values
from ..matrices.entries import read_graph
from ..matrices.writer import stored_graph
from ..signals import has_sparse_layout
from ..sources.base import Group
from .features import as_matrix

FIRST_GROUPS = 16  # More neighbours than this are taken away in groups.


class Explanation(NamedTuple):
    """How far each part raised one prediction. Negative values lowered it.

    Attributes:
        value: The prediction: a number, or the probability of a class.
        columns: For each column, the value less the one that the model gives
            where all nodes are usual in it: the median number, or no category
            and no text.
        neighbors: For each neighbour, the value less the one that the model
            gives without the edges between the two.
    """
    value: float
    columns: Any
    neighbors: Any


def editable(data: Data, num_nodes: int) -> Data:
    """A shallow copy with an ``edge_index``, and with columns in matrices."""
    data = copy.copy(data)
    if data.edge_index is None:
        data.edge_index, data.edge_weight = read_graph(
            *stored_graph(data), num_nodes, torch.float64)
        del data.adj_t
    for key, count in (('x', num_nodes), ('edge_attr', data.num_edges)):
        if key in data:
            data[key] = as_matrix(data[key], count)
    data.num_nodes = num_nodes
    return data


def shuffled(data: Data, group: Group | None, seed: int) -> Data:
    """Deals a column out anew among its rows. Without a ``group``, it does so
    with the nodes' places in the graph."""
    data, generator = copy.copy(data), torch.Generator().manual_seed(seed)
    if group is None:
        data.edge_index = torch.randperm(
            data.num_nodes, generator=generator)[data.edge_index.long()]
        return data
    values = data[group.key]
    order = torch.arange(len(values))
    order[group.rows] = order[group.rows][torch.randperm(
        len(order[group.rows]), generator=generator)]
    if has_sparse_layout(values):
        row, column = values.indices()
        row = order[row].where(_holds(group.columns, column), row)
        data[group.key] = torch.sparse_coo_tensor(
            torch.stack([row, column]), values.values(), values.shape,
            check_invariants=False).coalesce()
    else:
        data[group.key] = values.clone()
        data[group.key][:, group.columns] = values[order, group.columns]
    return data


def usual(data: Data, group: Group) -> Data:
    """Gives all rows the median of a number, or no category and no text."""
    data, values = copy.copy(data), data[group.key]
    columns = torch.arange(values.size(1))[group.columns]
    filling = torch.zeros(len(columns), dtype=values.dtype)
    if group.are_numbers:
        filling = values.index_select(1, columns).to_dense()[
            group.rows].nanmedian(dim=0).values
    if not has_sparse_layout(values):
        data[group.key] = values.clone()
        data[group.key][group.rows, group.columns] = filling
        return data
    row, column = values.indices()
    values = with_values(values, values.values().masked_fill(
        _holds(group.rows, row) & _holds(group.columns, column), 0))
    rows, kept = torch.arange(len(values))[group.rows], filling != 0
    data[group.key] = (values + torch.sparse_coo_tensor(
        torch.cartesian_prod(rows, columns[kept]).t(),
        filling[kept].repeat(len(rows)), values.shape,
        check_invariants=False)).coalesce()
    return data


def neighbor_effects(data: Data, node: int, count: int,
                     effect: Callable[[Data], float]) -> dict[int, float]:
    """Those of the largest size. Among many neighbours, each is found by
    halving the strongest group, and following the stronger half."""
    source, target = data.edge_index
    other = (source + target - node).where(
        (source == node) != (target == node), -1)

    def without(group: np.ndarray) -> tuple[float, np.ndarray]:
        kept = ~torch.isin(other, torch.from_numpy(group))
        rest = copy.copy(data)
        rest.edge_index = data.edge_index[:, kept]
        for key in {'edge_weight', 'edge_attr'} & set(data.keys()):
            rest[key] = data[key].index_select(0, kept.nonzero().flatten())
        return effect(rest), group

    def size(one: tuple[float, np.ndarray]) -> float:
        return abs(one[0])

    neighbors, found = other[other >= 0].unique().numpy(), []
    waiting = [without(group) for group in np.array_split(
        neighbors, FIRST_GROUPS) if len(group)]
    for _ in range(min(count, len(neighbors))):
        waiting.sort(key=size)
        best = waiting.pop()
        while len(best[1]) > 1:
            weaker, best = sorted(map(without, np.array_split(best[1], 2)),
                                  key=size)
            waiting.append(weaker)
        found.append(best)
    return {int(group[0]): value
            for value, group in sorted(found, key=size, reverse=True)}


def _holds(part: slice, index: Tensor) -> Tensor:
    return (part.start <= index) & (index < part.stop)
