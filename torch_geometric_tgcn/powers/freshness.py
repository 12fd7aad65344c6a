"""Tells whether a graph is the one that its powers were computed from."""
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj, OptTensor

from ..compat import edit_count
from ..matrices.formats import to_edges
from ..matrices.writer import holds_matrix, stored_graph
from .table import Table

CHUNK = 2**16  # Elements at a time, which stay in the processor's cache.
# Relative to the weights' norm. Merging parallel edges rounds in float32.
TOLERANCE = 3e-7
COMPARED = ('x', 'edge_index', 'edge_weight', 'adj_t', 'input_id')


@dataclass(frozen=True)
class Edited:
    """The graph has changed."""
    what: str


@dataclass(frozen=True)
class Part:
    """The graph is a subgraph or a sample, with its own numbering."""
    num_nodes: int
    sorted_keys: OptTensor  # Of its features' rows.

    def holds(self, rows: Tensor) -> bool:
        if self.sorted_keys is None:
            return True
        keys = _row_keys(rows).to(self.sorted_keys.device)
        return bool((torch.searchsorted(self.sorted_keys, keys, right=True) >
                     torch.searchsorted(self.sorted_keys, keys)).all())


Change = Edited | Part | None

_KNOWN: dict[tuple[Any, ...], tuple[Change, list[weakref.ref]]] = {}


def find_change(data: Data, table: Table, of_given_weights: bool,
                flow: str) -> Change:
    """Compares once, and again only when a tensor is replaced or edited."""
    parts = [data.get(key) for key in COMPARED]
    stamp = (table.token, data.get('num_nodes'), holds_matrix(data),
             *((id(part), edit_count(part)) for part in parts))
    known = _KNOWN.get(stamp)
    if known is None:
        # The entry goes with any of its objects, before their ids are reused.
        forget = _KNOWN.pop
        known = _KNOWN[stamp] = (
            _compare(data, table, of_given_weights, flow),
            [weakref.ref(part, lambda _: forget(stamp, None))
             for part in (table, *parts) if part is not None])
    return known[0]


def edge_checksum(graph: Adj, edge_weight: OptTensor,
                  num_nodes: int) -> tuple[float, float]:
    """Returns a sum of the weights with scattered factors, and their norm.

    Neither the format, nor the order of the edges, nor merging parallel ones
    changes the sum. Files hold it, so its formula must not change.
    """
    edge_index, weight = to_edges(graph, edge_weight, num_nodes)
    total = squares = 0.0
    for start in range(0, edge_index.size(1), CHUNK):
        source, target = edge_index[:, start:start + CHUNK].cpu().long()
        factor = _scatter(torch.add(target, source, alpha=2**32 + 15)).double()
        if weight is None:
            total, squares = total + float(factor.sum()), squares + len(factor)
        else:
            value = weight[start:start + CHUNK].detach().cpu().double()
            total += float(factor.dot(value))
            squares += float(value.dot(value))
    return total / 2**63, squares**0.5


def _compare(data: Data, table: Table, of_given_weights: bool,
             flow: str) -> Change:
    features, x = table.values[:, 0], data.x
    count = data.get('num_nodes', len(features)) if x is None else len(x)
    if x is not None:
        x = torch.as_tensor(x).detach().to_dense().to(features.dtype)
        if x.shape[1:] != features.shape[1:]:
            return Edited('features')
    if count != len(features) or 'input_id' in data:  # A loader sets that.
        return Part(count, None if x is None else _row_keys(x).sort().values)
    if x is not None and not torch.equal(x.to(features.device), features):
        keys, before = (_row_keys(each).sort()[0] for each in (x, features))
        is_reordered = torch.equal(keys, before.to(keys.device))
        return Part(count, keys) if is_reordered else Edited('features')

    graph, weight = stored_graph(data)
    if holds_matrix(data) and not of_given_weights:
        # Of the graph that P replaced, only the row sums remain.
        same = (flow != 'source_to_target' or 'degree' not in data
                or torch.allclose(data.degree.to(table.degree), table.degree))
    elif graph is None or table.checksum is None:
        same = True
    else:
        checksum, norm = edge_checksum(graph, weight, count)
        same = abs(checksum - table.checksum) <= TOLERANCE * norm
    return None if same else Edited('edges')


def _row_keys(rows: Tensor) -> Tensor:
    """One integer for each row, which is equal for equal rows."""
    factor = _scatter(torch.arange(rows.size(1), device=rows.device)) | 1
    # Adding 0 turns -0 into 0.
    return torch.cat([
        ((chunk.float() + 0).view(torch.int32) * factor).sum(dim=1)
        for chunk in rows.split(CHUNK // max(rows.size(1), 1) + 1)])


def _scatter(index: Tensor) -> Tensor:
    """Spreads integers over all of int64, by products that wrap around."""
    index = (index + 1).mul_(0x5851F42D4C957F2D)
    return index.bitwise_xor_(index >> 29).mul_(0x2545F4914F6CDD1D)
