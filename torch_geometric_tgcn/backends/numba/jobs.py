"""What a loop is to do, as Python hands it over: 64 bits for each field."""
from typing import Annotated, Any, NamedTuple, TypeAlias

# In Python these are addresses, where 0 leaves a step out.
Values: TypeAlias = Annotated[Any, 'of the dtype that the loop is for']
Indices: TypeAlias = Annotated[Any, 'int32']

# The rows that go through all steps together, while they are in the cache.
TILE = 48
# No loop allocates or raises.
OPTIONS: dict[str, Any] = dict(error_model='numpy', _nrt=False)


class Sorting(NamedTuple):
    """Compresses entries. A step is the distance between two of them."""
    row: Indices
    row_step: int
    col: Indices
    col_step: int
    value: Values
    value_step: int
    size: int
    num_rows: int
    out_rowptr: Indices
    out_col: Indices
    out_value: Values
    found: Indices  # Four numbers, which `launch_sort` names.


class Sweep(NamedTuple):
    """With ``T = (M + diag(diagonal + shift)) @ x + factor * add``, or else
    ``T = x``: ``out`` is ``T @ weight + bias``, or else ``T``.

    ``outer`` is ``T.T @ inputs``, ``sums`` the sum of x's rows, and ``dots``
    the sum of ``x * other`` over the rows that share a shift. ``factor * x``
    is added to ``total``.
    """
    x: Values
    out: Values
    diagonal: Values  # It counts only beside a shift.
    shift: Values
    add: Values
    factor: Values
    bias: Values
    inputs: Values
    outer: Values
    sums: Values
    other: Values
    dots: Values
    total: Values
    scratch: Values

    rowptr: Indices
    col: Indices
    value: Values
    lookahead: int  # Rows of x are fetched this many entries early.

    weight: Values
    weight_row_step: int
    weight_col_step: int
    out_width: int

    num_rows: int
    width: int
    shift_step: int  # 0 gives all rows the same shift, and so for `add`.
    add_step: int
    parts: int
    row_cost: int  # The time of a row's other steps, counted in entries.
    scratch_step: int


def padded(width: int) -> int:
    """An odd number of vectors, so that rows spread over the cache's sets."""
    return (width + 15) // 16 * 16 | 16


def scratch_layout(width: int, out_width: int) -> tuple[int, ...]:
    """Where a part's own ``dots``, ``sums``, ``outer``, ``T`` and ``weight``
    end.
    """
    step = padded(width)
    outer = 16 + step + out_width * step
    tile = outer + TILE * step
    return 16, 16 + step, outer, tile, tile + width * padded(out_width)
