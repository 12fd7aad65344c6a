"""Sums up the edges' attributes over each node's edges."""
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..signals import has_sparse_layout
from .features import as_matrix


class EdgeSummaries(NamedTuple):
    """Each attribute gives a sum, a mean, a minimum and a maximum. Where
    the user vouches for the directions, it also gives a mean for each."""
    width: int = 0
    is_directed: bool = False

    @staticmethod
    def of(data: Data, is_directed: bool) -> 'EdgeSummaries':
        if data.edge_index is None or data.edge_attr is None:
            return EdgeSummaries()
        values = _attributes(data)
        if not (values != values[:1]).any():
            return EdgeSummaries()
        return EdgeSummaries(values.size(1), is_directed)

    @property
    def num_columns(self) -> int:
        return self.width * (6 if self.is_directed else 4)

    def beside_x(self, data: Data, num_nodes: int) -> Tensor | None:
        if self.width == 0:
            return data.x
        if (data.edge_index is None or data.edge_attr is None
                or (values := _attributes(data)).size(1) != self.width):
            raise ValueError(f"The model was fitted on an 'edge_index' with an"
                             f" 'edge_attr' of {self.width} columns")
        columns, (source, target) = [], data.edge_index
        for cells in values.t():
            kept = cells.isfinite() & (source != target)
            ends, cells = data.edge_index[:, kept].long(), cells[kept]
            columns += [
                _reduce(ends.flatten(), cells.repeat(2), num_nodes, how)
                for how in ('sum', 'mean', 'amin', 'amax')]
            if self.is_directed:
                columns += [_reduce(end, cells, num_nodes, 'mean')
                            for end in ends]
        x, added = as_matrix(data.x, num_nodes), torch.stack(columns, dim=1)
        return torch.cat([
            x.double(), added.to_sparse() if has_sparse_layout(x) else added
        ], dim=1)


def _attributes(data: Data) -> Tensor:
    values = data.edge_attr
    if not isinstance(values, Tensor) or len(values) != data.num_edges:
        raise ValueError("'data.edge_attr' must be a tensor with a row for "
                         "each edge")
    return values.detach().to_dense().double().reshape(
        len(values), values.shape[1:].numel())


def _reduce(nodes: Tensor, cells: Tensor, size: int, how: str) -> Tensor:
    """A node with no such edge has a gap, or a sum of 0."""
    return cells.new_full((size, ), 0 if how == 'sum' else math.nan
                          ).scatter_reduce_(0, nodes, cells, how,
                                            include_self=False)
