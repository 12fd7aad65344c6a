"""Turns a user's columns, and the graph's degrees, into a model's input."""
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..backends.csr import csr_tensor
from ..features import FeatureTensor, sparse_layout, with_values
from ..nn.dropout import column_counts
from ..nn.models import feature_columns as columns
from ..signals import has_sparse_layout, working_dtype
from .graph import Graph

# Up to this many columns are a table, in which each has a meaning of its own.
TABLE_WIDTH = 64
MAX_SPARSE_DENSITY = 0.2
MAX_WORD_SHARE = 0.75  # A column that more nodes have holds no word.
LEVELS = np.linspace(0, 1, 129)
LARGEST = 1e30
NUM_UNWEIGHTED = 3  # Columns of the structure that need no weights.


class Features(NamedTuple):
    """What was measured of one graph's columns. It reads no label.

    A call returns the columns in one unit, and beside them the ranks of a
    table's numbers, marks for its gaps, and the degrees around each node.
    """
    is_kept: Tensor  # For each given column. The others index the kept ones.
    fill: Tensor
    recipe: Tensor
    length: Tensor
    ranked: Tensor
    quantiles: Tensor
    marked: Tensor
    structure: Tensor  # The mean and the deviation of each such column.
    # In a wide table, the values in a row set the size of the added columns.
    # So a one-hot category counts once. Elsewhere, the width sets it.
    row_values: float | None = None
    # These hold words. A cube root makes it count more that a word occurs than
    # how often.
    rooted: OptTensor = None

    @staticmethod
    def measure(x: OptTensor, graph: Graph) -> 'Features':
        x = as_matrix(x, graph.num_nodes)
        # A column of one node tells nothing about the others.
        is_kept = column_counts(x) > 1
        x = _choose_layout(_select(x, is_kept.nonzero().flatten()))
        count, width = column_counts(x), x.size(1)
        table = (count > (len(x) / 2 if width > TABLE_WIDTH else 0)
                 ).nonzero().flatten()
        cells = _select(x, table).to_dense()
        fill = torch.zeros(width, dtype=torch.float64).index_copy_(
            0, table, cells.nanmedian(dim=0).values.double()
        ).nan_to_num().clamp(-LARGEST, LARGEST)

        rooted = (count < MAX_WORD_SHARE * len(x)
                  if width > 2 * TABLE_WIDTH else None)
        x = _rooted(_filled(x, fill), rooted)
        recipe = torch.ones(3, 0)
        if width > 0:
            recipe = columns.make_recipe(columns.summarize(x, x.dtype), x,
                                         torch.zeros(width, dtype=x.dtype))
        length = columns.values_of(columns.follow(recipe, x)).norm(
            dtype=torch.float64) / len(x)**0.5

        if len(table) > TABLE_WIDTH:  # Such as an embedding.
            table, cells = table[:0], cells[:, :0]
        quantiles = torch.zeros(len(table), len(LEVELS), dtype=torch.float64)
        for row, column in zip(quantiles, _clipped(cells).t(), strict=True):
            if len(known := column[~column.isnan()]) > 0:
                row[:] = torch.from_numpy(
                    np.quantile(known.numpy(), LEVELS, method='lower'))
        varies = (quantiles.diff() > 0).sum(dim=1) > 1
        if width > TABLE_WIDTH:  # A frequent word is not centred.
            varies &= recipe[0, table] != 0
        # Words get no degrees, as weight decay would favour those few columns.
        structure = structure_of(graph, 0 if width > 2 * TABLE_WIDTH else
                                 NUM_UNWEIGHTED + graph.is_weighted)
        mean = structure.mean(dim=0)
        deviation = (structure - mean).square().mean(dim=0).sqrt()
        return Features(
            is_kept, fill, recipe.double(), length.masked_fill(length == 0, 1),
            table[varies], quantiles[varies], table[cells.isnan().any(dim=0)],
            torch.stack([mean, deviation.masked_fill(deviation < 1e-6, 1)]),
            float(count.sum()) / len(x) if width > TABLE_WIDTH else None,
            rooted)

    def numbers(self) -> list[int]:
        """The columns of a call's result that hold a table's numbers."""
        added = range(len(self.ranked) + len(self.marked))
        return [*self.ranked.tolist(), *(len(self.fill) + i for i in added)]

    def dropout(self) -> dict[str, Any]:
        """The networks' options for it. Words let a network learn the training
        nodes by heart, while it can spare no column of a table."""
        if self.structure.size(1) > 0:
            return {'input_dropout': 0.0}
        return {'input_dropout': 0.5, 'numbers': self.numbers()}

    def __call__(self, x: OptTensor, graph: Graph) -> Tensor:
        """Returns float32 rows of about the length 1, dense or in CSR."""
        x = as_matrix(x, graph.num_nodes)
        if x.size(1) != len(self.is_kept):
            raise ValueError(f"'data.x' has {x.size(1)} columns, but the "
                             f"model was fitted on {len(self.is_kept)}")
        x = _choose_layout(_select(x, self.is_kept.nonzero().flatten()))
        gaps = _select(x, self.marked).to_dense().isnan()
        x = _rooted(_filled(x, self.fill), self.rooted)
        mean, deviation = self.structure
        structure = structure_of(graph, len(mean))
        extra = torch.cat([
            _normal_scores(_select(x, self.ranked).to_dense(), self.quantiles),
            gaps, ((structure - mean) / deviation).clamp(-6, 6)], dim=1)
        extra /= min(max(self.row_values or x.size(1), len(mean)),
                     TABLE_WIDTH)**0.5

        x = (columns.follow(self.recipe.to(x.dtype), x) /
             float(self.length)).float()
        if not has_sparse_layout(x):
            return torch.cat([x, extra.float()], dim=1)
        x = torch.cat([x, extra.float().to_sparse()], dim=1).coalesce()
        row, col = x.indices()
        rowptr = torch.searchsorted(row, torch.arange(len(x) + 1))
        return csr_tensor(rowptr, col.clone(), x.values(), x.shape)


def structure_of(graph: Graph, width: int) -> Tensor:
    """A mean over the neighbours would hide how many there are."""
    if width == 0:
        return torch.zeros(graph.num_nodes, 0, dtype=torch.float64)
    size = np.log1p(graph.degrees())
    around = graph.neighbor_mean(size)
    spread = np.sqrt(1e-6 + (graph.neighbor_mean(size**2) - around**2).clip(0))
    parts = [size, around, spread]
    if width > NUM_UNWEIGHTED:
        mean = graph.both_ways.sum(axis=1) / graph.degrees().clip(1)
        usual = np.median(mean[mean > 0]) if mean.any() else 1
        parts.append(np.log(np.where(mean > 0, mean, usual)))
    return torch.from_numpy(np.stack(parts, axis=1))


def _normal_scores(cells: Tensor, quantiles: Tensor) -> Tensor:
    """Each cell's rank, spread as a standard normal variable."""
    ranks = np.empty(cells.shape)
    for i, knots in enumerate(quantiles.numpy()):
        values, tie = np.unique(knots, return_inverse=True)
        ranks[:, i] = np.interp(cells[:, i].numpy(), values,
                                np.bincount(tie, LEVELS) / np.bincount(tie))
    return torch.special.ndtri(torch.from_numpy(ranks).clamp(0.002, 0.998))


def as_matrix(x: OptTensor, num_nodes: int) -> Tensor:
    """Returns floats on the CPU, dense or in coalesced COO."""
    if x is None:
        return torch.zeros(num_nodes, 0)
    if not isinstance(x, Tensor) or x.is_complex() or x.dim() not in (1, 2):
        raise TypeError("'data.x' must be a tensor of real numbers, with a "
                        "row for each node. Convert an array with "
                        "'torch.as_tensor', and text to numbers first")
    x = (sparse_layout(x) if isinstance(x, FeatureTensor) else x).detach()
    # Large integers, such as times, need more digits than float32 has.
    dtype = (torch.float64 if x.dtype in (torch.int32, torch.int64) else
             working_dtype(x))
    if x.dim() == 2 and has_sparse_layout(x) and x.dense_dim() == 0:
        return columns.as_coo(x.cpu()).to(dtype)
    return x.cpu().to_dense().to(dtype).reshape(num_nodes, x.shape[1:].numel())


def _choose_layout(x: Tensor) -> Tensor:
    """By the values alone, so that a seed repeats on either layout."""
    if (x.size(1) <= TABLE_WIDTH or columns.values_of(x).count_nonzero()
            > MAX_SPARSE_DENSITY * x.numel()):
        return x.to_dense()
    if not has_sparse_layout(x):
        return x.to_sparse()
    stored = x.values() != 0
    return torch.sparse_coo_tensor(
        x.indices()[:, stored], x.values()[stored], x.shape,
        is_coalesced=True, check_invariants=False)


def _select(x: Tensor, index: Tensor) -> Tensor:
    if len(index) == x.size(1):
        return x
    x = x.index_select(1, index)
    return x.coalesce() if has_sparse_layout(x) else x


def _clipped(values: Tensor) -> Tensor:
    return values.clamp(-LARGEST, LARGEST)


def _filled(x: Tensor, fill: Tensor) -> Tensor:
    if has_sparse_layout(x):
        return with_values(x, _filled(x.values(), fill[x.indices()[1]]))
    return _clipped(x).where(~x.isnan(), fill.to(x.dtype))


def _rooted(x: Tensor, is_word: OptTensor) -> Tensor:
    if is_word is None:
        return x
    if has_sparse_layout(x):
        return with_values(x, _rooted(x.values(), is_word[x.indices()[1]]))
    return (x.sign() * x.abs()**(1 / 3)).where(is_word, x)
