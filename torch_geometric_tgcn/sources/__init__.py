"""Turns each kind of graph that the predictors take into one ``Data``.

A fit leaves a ``layout``, by which later graphs are read alike. Saved files
hold it as JSON. Only tables need pandas.
"""
from types import ModuleType
from typing import Any

from torch_geometric.data import Data, HeteroData

from .base import Layout, Source
from .hetero import HeteroSource

__all__ = ['Layout', 'Source', 'describe', 'read']

FORMS = {None: "a PyG 'Data'", 'hetero': "a PyG 'HeteroData'",
         'tables': "tables, with 'edges=', or a NetworkX graph"}


def describe(graph: Any, edges: Any, are_numbers: bool,
             **names: Any) -> Layout | None:
    """``names`` are those of the label's column and of the edges' columns."""
    if (form := _form(graph, edges)) == 'tables':
        return _tables().describe(graph, edges, are_numbers, **names)
    if names['label'] is not None:
        raise ValueError("'label' names a column of a table. A PyG graph "
                         "holds its labels in 'y'")
    return HeteroSource.describe(graph, are_numbers) if form else None


def read(graph: Any, edges: Any, layout: Layout | None) -> Source:
    form, fitted = _form(graph, edges), layout and layout['form']
    if form != fitted:
        raise TypeError(f"The model was fitted on {FORMS[fitted or None]}, so "
                        f"pass that (got '{type(graph).__name__}')")
    if layout is None:
        return Source(graph)
    if form == 'hetero':
        return HeteroSource(graph, layout)
    return _tables().TableSource(graph, edges, layout)


def _form(graph: Any, edges: Any) -> str | None:
    if not isinstance(graph, Data | HeteroData):
        return 'tables'
    if edges is not None:
        raise ValueError("'edges' goes with a table of nodes. A PyG graph "
                         "holds its own edges")
    return 'hetero' if isinstance(graph, HeteroData) else None


def _tables() -> ModuleType:
    try:
        from . import tables
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "Pass a PyG 'Data' or 'HeteroData'. For tables and NetworkX "
            "graphs, install pandas, as the extra 'tables' does") from error
    return tables
