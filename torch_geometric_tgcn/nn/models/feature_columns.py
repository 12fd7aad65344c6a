"""Measures the columns of features, and brings them to one unit.

A *summary* has four rows with a value for each column: how many values are
not zero, and the median, the spread and the magnitude of those. A *recipe* has
three: a column becomes ``((x - centre) * factor).clamp(-bound, bound)``.

TorchScript reads no global number, so the constants are default arguments.
"""
import torch
from torch import Tensor

from ...kernels.sparse import csr_tensor
from ...matrices.checks import check_indices
from ...signals import has_sparse_layout


def values_of(x: Tensor) -> Tensor:
    return x.values() if has_sparse_layout(x) else x


def summarize(x: Tensor, dtype: torch.dtype, max_values: int = 2**17,
              min_rows: int = 1024) -> tuple[Tensor, int]:
    """Returns the summary of a sample of rows, and the size of the sample."""
    num_rows, width = x.size(0), x.size(1)
    num_values = max(int(values_of(x).count_nonzero()), 1)
    wanted = max(num_rows * max_values // num_values, min_rows)
    is_drawn = torch.full([num_rows], wanted >= num_rows, dtype=torch.bool,
                          device=x.device)
    # Steps of the golden ratio follow no period in the rows, and use no seed.
    steps = torch.arange(min(wanted, num_rows), device=x.device) * 2654435769
    is_drawn.index_fill_(0, steps % (1 << 32) * num_rows >> 32, 1)

    if has_sparse_layout(x):
        x = _as_coo(x)
        keep = is_drawn[x.indices()[0]] & (x.values() != 0)
        column, values = x.indices()[1][keep], x.values()[keep].to(dtype)
    else:
        x = x[is_drawn]
        column, values = x.nonzero()[:, 1], x[x != 0].to(dtype)

    values = values.clamp(-1e30, 1e30)  # Some files mark gaps with -3.4e38.
    median = _quantiles(column, values, width)[0]
    magnitude = _size(column, values, width)
    distance = values - median[column]
    spread = _size(column[distance != 0], distance[distance != 0], width)
    # Only wild cells, among values that are otherwise equal, lie so far out.
    spread = spread.masked_fill(spread > 4 * magnitude, 0)
    count = column.bincount(minlength=width).to(dtype)
    return torch.stack([count, median, spread, magnitude]), int(is_drawn.sum())


def pool(old: Tensor, new: Tensor) -> Tensor:
    """The summary of two batches together, which may lie apart."""
    count = old[0] + new[0]
    share = (new[0] / count).nan_to_num()
    _, median, spread, magnitude = torch.lerp(old, new, share).unbind()
    # A normal variable's size is 1.6 standard deviations.
    gap = 1.6 * (new[1] - old[1]) * (share * (1 - share)).sqrt()
    return torch.stack([count, median, spread.hypot(gap), magnitude])


def make_recipe(summary: Tensor, num_rows: Tensor, x: Tensor,
                dense_share: float = 2 / 3, reach: float = 2.0,
                min_words: int = 50, max_ratio: float = 16.0,
                wild_ratio: float = 64.0) -> Tensor:
    """Gives each column the same size, and clips it at ``reach`` sizes.

    A dense column that varies is centred first, and any other keeps its zeros.
    From ``min_words`` others, those are a bag of words, whose proportions
    carry meaning. The words then stay as they are and set the size.
    """
    count, median, spread, magnitude = summary.unbind()
    share = count / num_rows
    is_dense = (share > dense_share) & (spread > 0)
    unit = magnitude[~is_dense & (count > 0)].median()  # NaN without any.
    # A frequent word, or a pixel, has the others' unit and reaches down to 0.
    is_word = ~is_dense | ((share < 1) & (4 * spread > magnitude) &
                           ((magnitude / unit).log2().abs() < 1))
    has_words = int(is_word.sum()) >= min_words and bool(unit > 0)
    if has_words:
        is_dense = ~is_word
    centre = median * is_dense
    size = torch.where(is_dense, spread, magnitude)
    if not has_words:
        return torch.stack([centre, 1 / size.masked_fill(size == 0, 1),
                            torch.full_like(size, reach)])

    ratio = size / unit
    dominates = share * ratio.square() > share.sum() / 4
    is_word &= (ratio < max_ratio) & (ratio > 1 / max_ratio) & ~dominates
    is_word |= size == 0
    factor = (1 / ratio).masked_fill(is_word, 1)
    bound = (reach * unit).masked_fill(is_word, float('inf'))
    seen = values_of(follow(torch.stack([centre, factor, bound]), x)).abs()
    largest = _largest(seen.masked_fill_(seen > wild_ratio * unit, 0))
    largest = largest.maximum((size * factor).max())
    return torch.stack([centre, factor, bound.minimum(reach * largest)])


def follow(recipe: Tensor, x: Tensor) -> Tensor:
    """Returns the changed features, in the recipe's dtype."""
    if has_sparse_layout(x):
        return _follow_sparse(recipe, x)
    centre, factor, bound = recipe.unbind()
    x = (x - centre).mul_(factor)
    return x.clamp(-bound, bound) if x.requires_grad else x.clamp_min_(
        -bound).clamp_max_(bound)


def changes(recipe: Tensor, x: Tensor) -> bool:
    """Whether the recipe may change a value. Raises if one is not finite."""
    largest = _largest(values_of(x).detach())
    if not bool(largest.isfinite()):
        _refuse(x)
    return bool(((recipe[0] != 0) | (recipe[1] != 1) |
                 (recipe[2] < largest)).any())


@torch.jit.unused
def _follow_sparse(recipe: Tensor, x: Tensor) -> Tensor:
    is_csr = x.layout == torch.sparse_csr
    column = x.col_indices() if is_csr else x.indices()[1]
    is_centred = recipe[0] != 0
    if is_centred[column].sum() < is_centred.sum() * x.size(0):
        # A centred column's zeros move too. They were a third of it at most.
        cells = torch.cartesian_prod(torch.arange(x.size(0), device=x.device),
                                     is_centred.nonzero()[:, 0]).t()
        zeros = _coo(cells, x.values().new_zeros(cells.size(1)), x.shape)
        x = (_as_coo(x) + zeros).coalesce()
        is_csr, column = False, x.indices()[1]
    values = follow(recipe.index_select(1, column), x.values())
    if is_csr:
        return csr_tensor(x.crow_indices(), column, values, x.shape)
    return _coo(x.indices(), values, x.shape)


def _coo(index: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    return torch.sparse_coo_tensor(index, values, shape, is_coalesced=True,
                                   check_invariants=False)


@torch.jit.unused
def _as_coo(x: Tensor) -> Tensor:
    x = x.to_sparse_coo().coalesce()
    for index, size in zip(x.indices(), x.shape, strict=True):
        check_indices(index, size, 'x')
    return x


def _largest(values: Tensor) -> Tensor:
    if values.numel() == 0:
        return values.sum()
    low, high = torch.aminmax(values)
    return high.maximum(-low)


def _refuse(x: Tensor) -> None:
    if has_sparse_layout(x):
        x = _as_coo(x)
        cells = x.indices().t()[~x.values().isfinite()]
    else:
        cells = (~x.isfinite()).nonzero()
    raise ValueError(
        f"'x' is NaN or infinite at node {int(cells[0, -2])}, column "
        f"{int(cells[0, -1])} ({len(cells)} such in all), which would spread "
        f"through the graph. Fill in a value, such as the column's median")


def _size(column: Tensor, values: Tensor, width: int) -> Tensor:
    """The upper decile of the magnitudes, unless wild cells reach into it."""
    median, decile = _quantiles(column, values.abs(), width)
    return decile.minimum(10 * median)


def _quantiles(column: Tensor, values: Tensor,
               width: int) -> tuple[Tensor, Tensor]:
    """Each column's median and upper decile, or 0 if it has no value."""
    values, order = values.sort()
    values = values[column[order].argsort(stable=True)]
    values = torch.cat([values.new_zeros(1), values])
    count = column.bincount(minlength=width)
    start = count.cumsum(0) - count + 1
    return (values[(start + (count - 1) // 2) * (count > 0)],
            values[(start + (count - 1) * 9 // 10) * (count > 0)])
