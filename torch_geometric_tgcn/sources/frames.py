"""Brings tables, NetworkX graphs and SciPy matrices into one checked form."""
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

ONLY = ''  # The name of the kind of node, where there is just one.
Key = tuple[str, str, str]  # The source's kind, a name, and the target's kind.


class Edges(NamedTuple):
    """``ends`` looks up the nodes' rows, and ``table`` holds all else."""
    ends: Callable[[], np.ndarray]
    table: pd.DataFrame


def frames(graph: Any, edges: Any, ends: list[str],
           weight: str) -> tuple[dict[str, pd.DataFrame], dict[Key, Edges]]:
    networkx = sys.modules.get('networkx')
    if networkx and isinstance(graph, networkx.Graph):
        if edges is not None:
            raise ValueError("A NetworkX graph holds its own edges. Leave "
                             "'edges' out")
        return _from_networkx(graph)
    if isinstance(graph, pd.DataFrame):
        graph, edges = {ONLY: graph}, {(ONLY, ONLY): edges}
    elif not (isinstance(graph, Mapping) and graph and all(
            isinstance(kind, str) and isinstance(table, pd.DataFrame)
            for kind, table in graph.items())):
        raise TypeError(
            f"The graph must be a pandas DataFrame of nodes, a dict of those "
            f"by the kinds' names, a NetworkX graph, or a PyG 'Data' or "
            f"'HeteroData' (got '{type(graph).__name__}')")
    elif not (isinstance(edges, Mapping) and edges and all(
            isinstance(key, tuple) and len(key) in (2, 3) and key[0] in graph
            and key[-1] in graph for key in edges)):
        raise ValueError(
            f"With several tables of nodes, 'edges' must be a dict of tables. "
            f"Each key names the kinds at the two ends, from {list(graph)}, as"
            f" in {{('account', 'device'): uses}}. A name may stand between")
    nodes = {kind: _checked(table, kind) for kind, table in graph.items()}
    keys = [(key[0], str(key[1]) if len(key) == 3 else '', key[-1])
            for key in edges]
    return nodes, {
        key: _edges(table, [nodes[key[0]].index, nodes[key[2]].index], ends,
                    weight, edges_name(key))
        for key, table in zip(keys, edges.values(), strict=True)}


def edges_name(key: Key) -> str:
    return '-'.join(filter(None, key)) + ' edges' if key[0] else 'edges'


def require(table: pd.DataFrame, names: Iterable[str], owner: str,
            advice: str = '') -> None:
    if missing := [name for name in names if name not in table.columns]:
        raise ValueError(f"The {owner} lack the columns {missing}. They have "
                         f"{list(table.columns[:20])}{advice}")


def _with_text_names(table: pd.DataFrame) -> pd.DataFrame:
    table = table.set_axis(list(map(str, table.columns)), axis=1)
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise ValueError(f"Two columns are named {repeated[0]!r}")
    return table


def _checked(table: pd.DataFrame, kind: str) -> pd.DataFrame:
    ids, owner = table.index.to_flat_index(), f'{kind} nodes'.strip()
    if ids.hasnans:
        raise ValueError(f"One of the {owner} has a blank id")
    if len(repeated := ids[ids.duplicated()].tolist()):
        raise ValueError(f"The id {repeated[0]!r} stands more than once in the"
                         f" index of the {owner}")
    table = _with_text_names(table)
    if ids.name is None and pd.api.types.is_integer_dtype(ids):
        for name, cells in table.items():
            holds_ids = name.lower() == 'id' or (
                pd.api.types.is_integer_dtype(cells) and cells.is_unique
                and cells.isin(ids).all())
            if holds_ids and cells.tolist() != ids.tolist():
                raise ValueError(
                    f"The index of the {owner} must hold their ids, but the "
                    f"column {name!r} seems to. Call set_index({name!r}). If "
                    f"the index does hold them, give it a name")
    _refuse_rounded(ids)
    return table


def _refuse_rounded(ids: pd.Index | pd.Series) -> None:
    if pd.api.types.is_float_dtype(ids) and (np.abs(ids) >= 2**53).any():
        raise ValueError("Long ids were read as floats, which lose digits. "
                         "Read them as text, with 'dtype=str'")


def _edges(table: Any, ids: list[pd.Index], names: list[str], weight: str,
           owner: str) -> Edges:
    if sparse.issparse(table):
        if table.shape != (shape := (len(ids[0]), len(ids[1]))):
            raise ValueError(f"A matrix of edges needs a row and a column for "
                             f"each node, so {shape} (got {table.shape})")
        matrix = sparse.coo_array(table)
        return Edges(partial(np.stack, [matrix.row, matrix.col]),
                     pd.DataFrame({weight: matrix.data}))
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"Pass 'edges=', as a DataFrame with the columns {names} or as a "
            f"SciPy sparse matrix (got '{type(table).__name__}')")
    table = _with_text_names(table)
    require(table, names, owner, ". Name others by 'source=' and 'target='")
    return Edges(partial(_look_up, table, names, ids, owner),
                 table.drop(columns=names))


def _look_up(table: pd.DataFrame, names: list[str], ids: list[pd.Index],
             owner: str) -> np.ndarray:
    ends = np.empty((2, len(table)), np.int32)
    for rows, name, index in zip(ends, names, ids, strict=True):
        _refuse_rounded(table[name])
        rows[:] = index.to_flat_index().get_indexer(table[name])
        if len(unknown := table[name][rows < 0].tolist()):
            raise ValueError(
                f"In the {owner}, {name!r} has the id {unknown[0]!r}, which is"
                f" not in the nodes' index. Such edges: {len(unknown):,}. The "
                f"index must hold the ids, in the same type; it starts with "
                f"{index[:3].tolist()}")
    return ends


def _from_networkx(
        graph: Any) -> tuple[dict[str, pd.DataFrame], dict[Key, Edges]]:
    nodes = pd.DataFrame([values for _, values in graph.nodes(data=True)],
                         index=pd.Index(list(graph), tupleize_cols=False,
                                        name='id'))
    row = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    if not graph.is_directed():
        edges += [(target, source, values) for source, target, values in edges]
    ends = [[row[edge[end]] for edge in edges] for end in (0, 1)]
    table = pd.DataFrame([edge[2] for edge in edges], index=range(len(edges)))
    if 'weight' in table:  # As in NetworkX's own algorithms.
        table['weight'] = table['weight'].fillna(1)
    return {ONLY: _checked(nodes, ONLY)}, {
        (ONLY, '', ONLY): Edges(partial(np.array, ends, int),
                                _with_text_names(table))}
