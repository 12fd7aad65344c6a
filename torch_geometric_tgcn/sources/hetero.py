"""Reads a ``HeteroData``, in which one type of node has the labels."""
import copy
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import to_edge_index

from ..features import FeatureTensor, sparse_layout
from ..signals import has_sparse_layout
from .base import MAX_LISTED, Group, Layout, Source
from .merge import Block, Nodes, Relation, merge


class HeteroSource(Source):
    """The labelled type's nodes come first, and the results are theirs."""
    @staticmethod
    def describe(data: HeteroData, are_numbers: bool) -> Layout:
        labelled = [kind for kind in data.node_types if 'y' in data[kind]]
        if len(labelled) != 1:
            raise ValueError(
                f"Exactly one type of node must have labels in 'y' (got "
                f"{labelled}). Set or delete 'y', and fit one type at a time")
        if not data.edge_types:
            raise ValueError("The 'HeteroData' has no edges. Set 'edge_index' "
                             "on at least one type of edge")
        kinds = dict.fromkeys([*labelled, *sorted(data.node_types)])
        return {
            'form': 'hetero', 'are_numbers': are_numbers,
            'kinds': {kind: _width(data[kind].get('x')) for kind in kinds},
            'relations': [[*key, _width(data[key].get('edge_attr'))]
                          for key in sorted(data.edge_types)]}

    def __init__(self, data: HeteroData, layout: Layout) -> None:
        data = copy.copy(data).cpu()
        wanted = {*layout['kinds'],
                  *(tuple(one[:3]) for one in layout['relations'])}
        if odd := wanted ^ {*data.node_types, *data.edge_types}:
            raise ValueError(f"The types {sorted(odd, key=str)} are in only "
                             f"one of this graph and the fitted one")
        self.sizes = {kind: data[kind].num_nodes for kind in layout['kinds']}
        if None in self.sizes.values():
            raise ValueError("Set 'num_nodes' on each type that has no 'x'")
        kinds = {kind: Nodes(self.sizes[kind], _blocks(
            f'{kind}.x', data[kind].get('x'), width, self.sizes[kind]))
            for kind, width in layout['kinds'].items()}
        self.data, self._groups = merge(kinds, [
            self._relation(data, *one) for one in layout['relations']])

        target = data[next(iter(kinds))]
        self.count = target.num_nodes
        for key in ('y', 'train_mask', 'val_mask', 'test_mask'):
            if isinstance(value := target.get(key), Tensor):
                blank = 0.0
                if key == 'y':
                    blank = math.nan if layout['are_numbers'] else -1
                    if not value.is_floating_point():
                        value = (value.double() if layout['are_numbers'] else
                                 value.long())
                self.data[key] = torch.cat([value, value.new_full(
                    (self.data.num_nodes - self.count, *value.shape[1:]),
                    blank)])

    def groups(self) -> dict[str, Group]:
        return self._groups

    def predictions(self, values: Any) -> Any:
        return values[:self.count]

    def position(self, node: Any, count: int) -> int:
        return super().position(node, self.count)

    def name(self, position: int) -> Hashable:
        for kind, size in self.sizes.items():
            if position < size:
                return kind, position
            position -= size
        raise IndexError(position)

    def _relation(self, data: HeteroData, source: str, name: str, target: str,
                  width: int) -> Relation:
        store = data[source, name, target]
        if 'edge_index' not in store:
            raise ValueError(f"The edges '{name}' need an 'edge_index'")
        ends, weight = store.edge_index.numpy(), store.get('edge_weight')
        for kind, nodes in zip((source, target), ends, strict=True):
            if ((nodes < 0) | (nodes >= self.sizes[kind])).any():
                raise ValueError(f"An edge '{name}' leads outside the "
                                 f"{self.sizes[kind]} nodes '{kind}'")
        return Relation(
            (source, target), ends,
            None if weight is None else weight.detach().double().numpy(),
            _blocks(f'{source}.{name}.{target}.edge_attr',
                    store.get('edge_attr'), width, ends.shape[1]))


def _width(values: Tensor | None) -> int:
    return 0 if values is None else int(np.prod(values.shape[1:]))


def _blocks(name: str, values: Tensor | None, width: int,
            count: int) -> dict[str, Block]:
    if _width(values) != width:
        raise ValueError(f"'{name}' has {_width(values)} columns, but the "
                         f"model was fitted on {width}")
    if values is None:
        return {}
    if isinstance(values, FeatureTensor):
        values = sparse_layout(values)
    values = values.detach()
    if width <= MAX_LISTED:
        cells = values.to_dense().double().reshape(count, width).numpy()
        return {f'{name}[{i}]': cells[:, i:i + 1] for i in range(width)}
    if not has_sparse_layout(values):
        values = values.reshape(count, width).to_sparse()
    index, cells = to_edge_index(values)
    return {name: csr_array((cells.double().numpy(), tuple(index.numpy())),
                            shape=(count, width))}
