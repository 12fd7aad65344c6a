"""Decides which labels a prediction may read, and which a score may count."""
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import OptTensor
from xxhash import xxh3_128

from ..sources import Source
from ..train.reading import check_held_out, label_table
from ..train.tasks import REGRESSION
from .features import as_matrix
from .graph import Graph
from .labels import Labels, Targets, mask_or_none


class Readable(NamedTuple):
    """The rows that a fit learnt from, and digests by which to know them.

    It holds no label itself. Files of version 1 have only the first digest.
    """
    split: int | None
    nodes: Tensor
    digest: str  # Of those rows' labels.
    num_nodes: int = 0
    edges_digest: str = ''
    features_digest: str = ''  # Empty if those rows' features are all alike.
    folds: OptTensor = None  # Where each row was validated, or -1.
    ids: OptTensor = None  # The hashes of a table's ids.

    @staticmethod
    def of(source: Source, graph: Graph, labels: Labels, num_folds: int,
           split: int | None) -> 'Readable':
        nodes, folds = labels.nodes, torch.full((graph.num_nodes, ), -1)
        for fold, (_, val) in enumerate(labels.folds[:num_folds]):
            folds[val] = fold
        return Readable(split, nodes, _labels_digest(labels.y[nodes]),
                        graph.num_nodes, _edges_digest(graph, graph.num_nodes),
                        _features_digest(source.data, graph, nodes),
                        folds[nodes],
                        None if source.ids is None else source.ids[nodes])

    def labels(self, data: Data, num_nodes: int,
               targets: Targets) -> Tensor | None:
        """Those that the masks offer, or else the very ones of the fit.

        Other labels may be there for a test, which reading them would spoil.
        """
        if data.y is None:
            return None
        table = label_table(data, num_nodes)
        if 'train_mask' in data:
            return targets.encode(table, self._offered(data, table))
        if self._has_same_labels(table, targets):
            return targets.encode(table, self._rows(num_nodes))
        if not _is_labelled(table, targets).any():
            return None
        raise ValueError(
            "The labels in 'data.y' are not those of the fit, or their rows "
            "have moved, so it is unclear which of them the model may read. "
            "Set 'data.train_mask' to the nodes whose labels are known. To "
            "read none, as in a test on a new graph, pass 'read_labels=False'")

    def test_mask(self, data: Data, graph: Graph, targets: Targets,
                  read_labels: bool, new_labels: bool) -> Tensor:
        """The labelled nodes that are held out from the fit and the input."""
        table = label_table(data, graph.num_nodes)
        offered = self._offered(data, table)
        is_labelled = _is_labelled(table, targets)
        # A call that reads the labels of the fit takes these for its nodes.
        reads_same = read_labels and self._has_same_labels(table, targets)
        if new_labels:
            is_same = reads_same and 'train_mask' not in data
        else:
            is_same = reads_same or self._has_same_nodes(data, graph, table,
                                                         targets)
        learnt = self._rows(graph.num_nodes) & is_same

        if 'test_mask' not in data:
            test = is_labelled & ~offered & ~learnt
            if is_labelled.any() and not test.any():
                raise ValueError(
                    "Every labelled node is a training or validation node, so "
                    "none is left to score. Set 'data.test_mask' before the "
                    "fit, or see 'val_score_'")
            return test
        test = is_labelled & self._mask(data, 'test', table)
        check_held_out(test & offered)
        if (count := int((test & learnt).sum())) > 0:
            raise ValueError(
                f"The fit learnt from {count} of the nodes in "
                f"'data.test_mask', which would flatter the score. Score with"
                f" the masks of the fit, or fit again with these. If the fit "
                f"saw none of these labels, pass 'new_labels=True'")
        return test

    def mask_new_ids(self, source: Source, new_labels: bool) -> None:
        """Makes a table's labels that the fit did not see the test nodes."""
        data = source.data
        if data.y is None:
            raise ValueError(f"To be scored, the nodes need their labels in "
                             f"the columns {list(source.names)}")
        data.test_mask = data.train_mask.clone()
        if not new_labels:
            data.test_mask[self._rows_of_ids(source)[0]] = False
        data.train_mask = data.train_mask & ~data.test_mask
        if not data.test_mask.any():
            raise ValueError(
                "No node has a label that the fit did not learn from, so none"
                " is left to score. See 'val_score_'. If these labels are new,"
                " though their ids are not, pass 'new_labels=True'")

    def folds_in(self, source: Source, graph: Graph,
                 targets: Targets) -> Tensor:
        """The fold that validated each labelled node of this graph, or -1."""
        found, data = torch.full((graph.num_nodes, ), -1), source.data
        if self.folds is None or data.y is None:
            return found
        table = label_table(data, graph.num_nodes)
        if source.ids is not None:
            rows, own = self._rows_of_ids(source)
            found[rows] = self.folds[own]
        elif self._has_same_nodes(data, graph, table, targets):
            found[self.nodes] = self.folds
        return found.where(_is_labelled(table, targets), -1)

    def _rows_of_ids(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """Where a table has nodes of the fit, and which those are."""
        return np.intersect1d(np.asarray(source.ids), np.asarray(self.ids),
                              return_indices=True)[1:]

    def _rows(self, num_nodes: int) -> Tensor:
        return torch.isin(torch.arange(num_nodes), self.nodes)

    def _offered(self, data: Data, table: Tensor) -> Tensor:
        return self._mask(data, 'train', table) | self._mask(data, 'val',
                                                             table)

    def _mask(self, data: Data, name: str, table: Tensor) -> Tensor:
        has_splits = np.ndim(data.get(f'{name}_mask')) > 1
        if has_splits and self.split is None:
            raise ValueError("The masks hold several splits, and the fit had "
                             "one. Keep one column of each mask")
        return mask_or_none(data, name, self.split if has_splits else None,
                            table)

    def _has_same_labels(self, table: Tensor, targets: Targets) -> bool:
        if self.nodes[-1] >= len(table):
            return False
        try:
            y = targets.encode(table, self._rows(len(table)))
        except ValueError:  # Those of the fit were valid.
            return False
        return _labels_digest(y[self.nodes]) == self.digest

    def _has_same_nodes(self, data: Data, graph: Graph, table: Tensor,
                        targets: Targets) -> bool:
        """Equal labels alone prove little, as generated graphs share them."""
        if self.nodes[-1] >= graph.num_nodes:
            return False
        if not self.edges_digest:
            return self._has_same_labels(table, targets)
        same_edges = self.edges_digest == _edges_digest(graph, self.num_nodes)
        if not self.features_digest:
            return same_edges
        return self.features_digest == _features_digest(
            data, graph, self.nodes) or (
                same_edges and self._has_same_labels(table, targets))


def _is_labelled(table: Tensor, targets: Targets) -> Tensor:
    known = ~table.isnan() if targets.task is REGRESSION else table >= 0
    return known.any(dim=1)


def _labels_digest(y: Tensor) -> str:
    return _digest(y.double().nan_to_num(torch.inf).numpy())


def _edges_digest(graph: Graph, num_nodes: int) -> str:
    """It leaves out the edges of any nodes that were added."""
    edges = graph.both_ways
    if num_nodes < graph.num_nodes:
        edges = edges[:num_nodes, :num_nodes]
    return _digest(edges.indptr, edges.indices)


def _features_digest(data: Data, graph: Graph, nodes: Tensor,
                     max_rows: int = 256) -> str:
    """It reads a sample of the rows, and is the same in any layout."""
    rows = as_matrix(data.x, graph.num_nodes).index_select(
        0, nodes[::-(-len(nodes) // max_rows)]).float().to_sparse().coalesce()
    values = rows.values().nan_to_num()
    row, column = rows.indices()[:, values != 0].numpy()
    cells = np.stack([column, values[values != 0].numpy()], axis=1)
    alike = np.tile(cells[row == 0], (len(rows), 1))
    return '' if np.array_equal(cells, alike) else _digest(row, cells)


def _digest(*arrays: np.ndarray) -> str:
    digest = xxh3_128()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, '<f8').data)
    return digest.hexdigest()
