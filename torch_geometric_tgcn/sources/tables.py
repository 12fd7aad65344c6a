"""Reads tables of nodes and edges, and gives tables back."""
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch
from xxhash import xxh3_64_intdigest

from .base import Group, Layout, Source
from .columns import Column, as_name, kind_of
from .frames import ONLY, Edges, Key, edges_name, frames, require
from .merge import Block, Nodes, Relation, merge

# The most categories or words that a column keeps. Those of edges are dense.
NODE_WIDTH, EDGE_WIDTH = 10_000, 16


def describe(graph: Any, edges: Any, are_numbers: bool, label: Any,
             source: str, target: str, weight: str | None) -> Layout:
    """The kind of node that has the label comes first."""
    ends, weight_name = [str(source), str(target)], str(weight or 'weight')
    nodes, relations = frames(graph, edges, ends, weight_name)
    is_list = pd.api.types.is_list_like(label)
    names = list(map(str, label if is_list else [label]))
    if label is None or not names:
        raise ValueError("Name the column to predict, as in "
                         "fit(nodes, label='plan', edges=edges)")
    owners = [kind for kind, table in nodes.items() if names[0] in table]
    if len(owners) > 1:
        raise ValueError(f"The kinds {owners} all have a column {names[0]!r}. "
                         f"Rename it in those that are not to be predicted")
    first = next(iter(owners or nodes))
    require(nodes[first], names, 'nodes')
    for name in names:
        if _without_blanks(nodes[first][name]).isna().all():
            raise ValueError(f"The column {name!r} holds no label")
    if weight is not None and not any(weight_name in one.table
                                      for one in relations.values()):
        require(next(iter(relations.values())).table, [weight_name], 'edges')

    def columns(table: pd.DataFrame, others: list[str],
                width: int) -> list[Column]:
        return [Column.of(table[name], width)
                for name in sorted(table.columns) if name not in others]

    return {
        'form': 'tables', 'labels': names, 'is_list': is_list,
        'are_numbers': are_numbers, 'ends': ends, 'weight': weight_name,
        'classes': None if are_numbers or len(names) > 1 else _classes(
            nodes[first][names[0]]),
        'feature_names': [
            _title(kind, name) for kind, table in nodes.items()
            for name in table if kind != first or name not in names],
        'kinds': {kind: columns(nodes[kind], names * (kind == first),
                                NODE_WIDTH)
                  for kind in dict.fromkeys([first, *sorted(nodes)])},
        'relations': [[key, weight_name in one.table,
                       columns(one.table, [weight_name], EDGE_WIDTH)]
                      for key, one in sorted(relations.items())]}


class TableSource(Source):
    """Rows go in the order of their ids' hashes, so that the order of a table
    changes no prediction."""
    def __init__(self, graph: Any, edges: Any, layout: Layout) -> None:
        nodes, relations = frames(graph, edges, layout['ends'],
                                  layout['weight'])
        self.layout, self.names = layout, tuple(layout['labels'])
        _check(nodes, relations, layout)
        self.indexes = {kind: nodes[kind].index for kind in layout['kinds']}
        hashes = {kind: np.array([
            xxh3_64_intdigest(as_name(one).encode(errors='replace'))
            for one in index.tolist()], np.uint64).view(np.int64)
            for kind, index in self.indexes.items()}
        self.orders = {kind: one.argsort(kind='stable')
                       for kind, one in hashes.items()}
        self.places = {kind: one.argsort().astype(np.int32)
                       for kind, one in self.orders.items()}

        self.data, self._groups = merge(
            {kind: Nodes(len(order), {
                name: block[order] for name, block in self._blocks(
                    nodes[kind], layout['kinds'][kind], kind).items()})
             for kind, order in self.orders.items()},
            [self._relation(relations[tuple(key)], tuple(key), *rest)
             for key, *rest in layout['relations']])
        self.kind = kind = next(iter(self.orders))
        self.ids = torch.from_numpy(hashes[kind][self.orders[kind]])
        if any(name in nodes[kind] for name in self.names):
            require(nodes[kind], self.names, 'nodes')
            y = np.full((self.data.num_nodes, len(self.names)), np.nan)
            y[self.places[kind]] = np.column_stack([
                self._labels(nodes[kind][name]) for name in self.names])
            self.data.y = torch.from_numpy(y)
            self.data.train_mask = ~self.data.y.isnan().all(dim=1)

    def groups(self) -> dict[str, Group]:
        return self._groups

    def predictions(self, values: Any) -> Any:
        values = values.numpy()[self.places[self.kind]]
        if self.layout['classes']:
            values = pd.Index(self.layout['classes'])[values].to_numpy()
        table = pd.DataFrame(values.reshape(len(values), -1),
                             self.indexes[self.kind], list(self.names))
        return table if self.layout['is_list'] else table.iloc[:, 0]

    def probabilities(self, values: Any) -> Any:
        return pd.DataFrame(values.numpy()[self.places[self.kind]],
                            self.indexes[self.kind],
                            self.layout['classes'] or list(self.names))

    def ranking(self, values: dict[Any, float]) -> Any:
        return pd.Series(list(values.values()), pd.Index(
            list(values), tupleize_cols=False), dtype=float)

    def position(self, node: Any, count: int) -> int:
        index = self.indexes[self.kind].to_flat_index()
        if node not in index:
            raise ValueError(f"The id {node!r} is not in the index of the "
                             f"nodes that have the label")
        return int(self.places[self.kind][index.get_loc(node)])

    def name(self, position: int) -> Hashable:
        for kind, order in self.orders.items():
            if position < len(order):
                found, = self.indexes[kind][order[[position]]].tolist()
                return found if kind == ONLY else (kind, found)
            position -= len(order)
        raise IndexError(position)

    def _blocks(self, table: pd.DataFrame, columns: list[Any],
                owner: str) -> dict[str, Block]:
        blocks = {}
        for column in map(Column._make, columns):
            name = _title(owner, column.name)
            blocks[name], familiar = column.encode(table[column.name])
            if familiar < column.familiar / 2:
                self.warnings += ((
                    f"The column {name!r} is now mostly blank, or outside what"
                    f" the fit saw. Check its unit, or fit again"), )
        return blocks

    def _relation(self, edges: Edges, key: Key, is_weighted: bool,
                  columns: list[Any]) -> Relation:
        weight, kinds = None, (key[0], key[2])
        if is_weighted:
            cells = edges.table[self.layout['weight']]
            if len(cells) and (kind_of(cells) != 'numbers'
                               or cells.isna().any()):
                raise ValueError(f"The edges' weight {cells.name!r} must be a "
                                 f"number in every row")
            weight = cells.to_numpy(float)
        return Relation(
            kinds, np.stack([self.places[kind][rows] for kind, rows
                             in zip(kinds, edges.ends(), strict=True)]),
            weight, self._blocks(edges.table, columns, edges_name(key)))

    def _labels(self, cells: pd.Series) -> np.ndarray:
        """NaN is unknown. A class that the fit lacked gets the next code."""
        cells, classes = _without_blanks(cells), self.layout['classes']
        if classes:
            codes, found = pd.factorize(cells)
            known = pd.Index(map(as_name, classes)).get_indexer(
                list(map(as_name, found)))
            if len(known) and (known < 0).all():
                raise ValueError(
                    f"The labels in {cells.name!r}, such as "
                    f"{found.tolist()[0]!r}, are none of the fitted classes "
                    f"{classes[:20]}")
            if (known < 0).any():
                self.warnings += ((
                    f"The labels {found[known < 0][:20].tolist()} are none of "
                    f"the fitted classes. They are not read, and a score "
                    f"counts them as mistakes"), )
            known[known < 0] = len(classes)
            return np.r_[known, np.nan][codes]
        if kind_of(cells) not in ('numbers', None):
            raise ValueError(
                f"The labels in {cells.name!r} must be numbers (got dtype "
                f"{cells.dtype}). For classes, fit a 'NodeClassifier' on one "
                f"column at a time")
        values = cells.to_numpy(float, na_value=np.nan)
        if not (self.layout['are_numbers']
                or np.isin(values[~np.isnan(values)], (0, 1)).all()):
            raise ValueError(
                f"With several labels, {cells.name!r} must hold 0 and 1, or "
                f"False and True. For classes, fit one column at a time")
        return values


def _check(nodes: dict[str, pd.DataFrame], relations: dict[Key, Edges],
           layout: Layout) -> None:
    """Raises if the tables differ from those of the fit."""
    keys = [tuple(key) for key, *_ in layout['relations']]
    if {*nodes, *relations} != {*layout['kinds'], *keys}:
        raise ValueError(
            "The model was fitted on one table of nodes, so pass one"
            if ONLY in layout['kinds'] else
            f"The model was fitted on the nodes {list(layout['kinds'])} and "
            f"the edges {[tuple(filter(None, key)) for key in keys]}. Pass a "
            f"dict of tables for each")
    wanted: list[Any] = [
        (f'{kind} nodes'.strip(), nodes[kind], columns, [])
        for kind, columns in layout['kinds'].items()]
    wanted += [(edges_name(key), relations[tuple(key)].table, columns,
                [layout['weight']] * is_weighted)
               for key, is_weighted, columns in layout['relations']]
    for owner, table, columns, more in wanted:
        require(table, [*more, *(name for name, *_ in columns)], owner)
        for column in map(Column._make, columns):
            column.check(table[column.name], owner)


def _title(owner: str, name: str) -> str:
    return f'{owner}: {name}' if owner else name


def _without_blanks(cells: pd.Series) -> pd.Series:
    """Text of only spaces is a blank too."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    return cells.mask(cells.isin([
        one for one in cells.unique()
        if isinstance(one, str) and not one.strip()]))


def _classes(cells: pd.Series) -> list[Any]:
    cells = _without_blanks(cells).dropna()
    if kind_of(cells) not in ('numbers', 'text', None):
        raise ValueError(f"The classes in {cells.name!r} must be text or whole"
                         f" numbers. Convert them with 'astype(str)'")
    classes = sorted(cells.drop_duplicates().tolist())
    if kind_of(cells) == 'numbers' and not pd.api.types.is_bool(classes[0]):
        if any(one % 1 != 0 for one in classes):
            raise ValueError(f"{cells.name!r} holds fractions, which are no "
                             f"classes. For numbers, use 'NodeRegressor'")
        classes = list(map(int, classes))  # Blanks turn integers into floats.
    if len(classes) > max(20, len(cells) / 2):
        raise ValueError(f"{cells.name!r} has {len(classes)} classes for "
                         f"{len(cells)} labels. For numbers, use "
                         f"'NodeRegressor'")
    spellings = {'nan': 'a blank', '<na>': 'a blank'}  # By `astype(str)`.
    for one in classes:
        if (plain := str(one).strip().casefold()) in spellings:
            raise ValueError(f"In {cells.name!r}, the class {one!r} may mean "
                             f"{spellings[plain]}. Replace it, or rename it")
        spellings[plain] = repr(one)
    if len(classes) < 2:
        raise ValueError(f"The labels in {cells.name!r} must have at least two"
                         f" classes (got {classes})")
    return classes
