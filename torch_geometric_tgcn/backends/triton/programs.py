"""Triton's programs on ``S = M + diag(diagonal + shift)``.

Each takes a tile of rows and columns. A width comes as ``units * UNIT``, so
that the compiler knows how wide a load may be. A run-time argument says which
terms are present. As a constant, each combination would take a second to
compile.
"""
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from . import launcher

DIAGONAL, SHIFT, SHIFT_BY_ROW, ADD, ADD_BY_ROW, FACTOR, FACTOR_BY_COLUMN = map(
    constexpr, launcher.TERMS)
OF_PARTS, NEEDS_X = constexpr(launcher.OF_PARTS), constexpr(launcher.NEEDS_X)
program = triton.jit(
    do_not_specialize=['count', 'num_rows', 'units', 'in_units', 'flags'],
    do_not_specialize_on_alignment=['row', 'col', 'value', 'diagonal', 'shift',
                                    'factor', 'grad_shift', 'grad_bias'])


@triton.jit
def _has(flags: tensor, bit: constexpr) -> tensor:
    return (flags & bit) != 0


@triton.jit
def _tile(rows: tensor, is_row: tensor, columns: tensor,
          width: tensor) -> tuple[tensor, tensor]:
    """The offsets into a contiguous matrix, and which of them exist."""
    return (rows.to(tl.int64)[:, None] * width + columns[None, :],
            is_row[:, None] & (columns < width)[None, :])


@triton.jit
def _read(matrix: tensor, rows: tensor, is_row: tensor, columns: tensor,
          width: tensor) -> tensor:
    offsets, mask = _tile(rows, is_row, columns, width)
    return tl.load(matrix + offsets, mask, 0)


@triton.jit
def _add_to(matrix: tensor, rows: tensor, is_row: tensor, columns: tensor,
            width: tensor, terms: tensor) -> None:
    offsets, mask = _tile(rows, is_row, columns, width)
    tl.atomic_add(matrix + offsets, terms, mask, sem='relaxed')


@triton.jit
def _diagonal(rows: tensor, is_row: tensor, diagonal: tensor, shift: tensor,
              flags: tensor) -> tensor:
    return (tl.load(diagonal + rows, is_row & _has(flags, DIAGONAL), 0) +
            tl.load(shift + tl.where(_has(flags, SHIFT_BY_ROW), rows, 0),
                    is_row & _has(flags, SHIFT), 0))


@triton.jit
def _added(rows: tensor, is_row: tensor, columns: tensor, width: tensor,
           add: tensor, factor: tensor, flags: tensor) -> tensor:
    factors = tl.load(
        factor + tl.where(_has(flags, FACTOR_BY_COLUMN), columns, 0),
        (columns < width) & _has(flags, FACTOR), 1)
    return factors[None, :] * _read(
        add, tl.where(_has(flags, ADD_BY_ROW), rows, 0),
        is_row & _has(flags, ADD), columns, width)


@triton.jit
def _entries(row: tensor, col: tensor, value: tensor, diagonal: tensor,
             shift: tensor, count: tensor, num_rows: tensor, flags: tensor,
             ROWS: constexpr) -> tuple[tensor, ...]:
    """A block of S's unsorted entries. The last blocks hold its diagonal."""
    block, blocks = tl.program_id(0), tl.cdiv(count, ROWS)
    places = tl.where(block < blocks, block,
                      block - blocks) * ROWS + tl.arange(0, ROWS)
    is_entry = (block < blocks) & (places < count)
    is_node = (block >= blocks) & (places < num_rows)
    return (tl.where(is_node, places, tl.load(row + places, is_entry, 0)),
            tl.where(is_node, places, tl.load(col + places, is_entry, 0)),
            tl.load(value + places, is_entry, 0) +
            _diagonal(places, is_node, diagonal, shift, flags),
            is_entry | is_node, is_node)


@program
def add_entries(row: tensor, col: tensor, value: tensor, diagonal: tensor,
                shift: tensor, add: tensor, factor: tensor, x: tensor,
                out: tensor, count: tensor, num_rows: tensor, flags: tensor,
                units: tensor, UNIT: constexpr, ROWS: constexpr,
                COLUMNS: constexpr) -> None:
    """Adds ``S @ x + factor * add`` to zeros."""
    rows, sources, values, is_row, is_node = _entries(
        row, col, value, diagonal, shift, count, num_rows, flags, ROWS)
    width = units * UNIT
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    _add_to(out, rows, is_row, columns, width,
            values[:, None] * _read(x, sources, is_row, columns, width) +
            _added(rows, is_node, columns, width, add, factor, flags))


@program
def sum_runs(runs: tensor, col: tensor, value: tensor, diagonal: tensor,
             shift: tensor, add: tensor, factor: tensor, x: tensor,
             source: tensor, parts: tensor, out: tensor, count: tensor,
             flags: tensor, units: tensor, UNIT: constexpr, ROWS: constexpr,
             COLUMNS: constexpr) -> None:
    """One stage of ``S @ x + factor * add``, on runs of entries or parts."""
    width = units * UNIT
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    run = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    start = tl.load(runs + 3 * run, run < count, 0)
    length = tl.load(runs + 3 * run + 1, run < count, 0)
    place = tl.load(runs + 3 * run + 2, run < count, 0)

    total = tl.zeros((ROWS, COLUMNS), x.dtype.element_ty)
    done, longest, of_entries = 0, tl.max(length), (flags & OF_PARTS) == 0
    while done < longest:
        for ahead in tl.static_range(8):  # These loads overlap.
            terms, is_term = start + done + ahead, done + ahead < length
            rows = tl.where(of_entries,
                            tl.load(col + terms, is_term & of_entries, 0),
                            terms)
            total += (tl.load(value + terms, is_term & of_entries, 1)[:, None]
                      * _read(source, rows, is_term, columns, width))
        done += 8

    offsets, mask = _tile(-1 - place, place < 0, columns, width)
    tl.store(parts + offsets, total, mask)
    is_row = (run < count) & (place >= 0)
    total += _diagonal(place, is_row, diagonal, shift, flags)[:, None] * _read(
        x, place, is_row & _has(flags, DIAGONAL | SHIFT), columns, width)
    total += _added(place, is_row, columns, width, add, factor, flags)
    offsets, mask = _tile(place, is_row, columns, width)
    tl.store(out + offsets, total, mask)


@program
def layer(row: tensor, col: tensor, value: tensor, diagonal: tensor,
          shift: tensor, weight: tensor, bias: tensor, x: tensor, out: tensor,
          count: tensor, num_rows: tensor, flags: tensor, in_units: tensor,
          units: tensor, UNIT: constexpr, ROWS: constexpr, DEPTH: constexpr,
          COLUMNS: constexpr) -> None:
    """Adds ``S @ x @ weight.T + bias`` to zeros. It weighs each message."""
    rows, sources, values, is_row, is_node = _entries(
        row, col, value, diagonal, shift, count, num_rows, flags, ROWS)
    depth, width = in_units * UNIT, units * UNIT
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total, done = tl.zeros((ROWS, COLUMNS), tl.float32), 0
    while done < depth:
        inner = tl.multiple_of(done, DEPTH) + tl.arange(0, DEPTH)
        total = tl.dot(
            _read(x, sources, is_row, inner, depth),
            tl.trans(_read(weight, columns, columns < width, inner, depth)),
            total, input_precision='ieee')
        done += DEPTH
    _add_to(out, rows, is_row, columns, width, values[:, None] * total +
            _added(rows, is_node, columns, width, bias, bias, flags))


@program
def layer_gradients(row: tensor, col: tensor, value: tensor, diagonal: tensor,
                    shift: tensor, weight: tensor, x: tensor, grad: tensor,
                    grad_x: tensor, grad_bias: tensor, grad_shift: tensor,
                    grad_weight: tensor, count: tensor, num_rows: tensor,
                    flags: tensor, in_units: tensor, units: tensor,
                    UNIT: constexpr, ROWS: constexpr, DEPTH: constexpr,
                    COLUMNS: constexpr) -> None:
    """Adds the gradients of :func:`layer` to zeros."""
    rows, sources, values, is_row, is_node = _entries(
        row, col, value, diagonal, shift, count, num_rows, flags, ROWS)
    depth, width = in_units * UNIT, units * UNIT
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inner = tl.program_id(2) * DEPTH + tl.arange(0, DEPTH)
    grads = _read(grad, rows, is_row, columns, width)
    inputs = _read(x, sources, is_row, inner, depth)
    _add_to(grad_weight, columns, columns < width, inner, depth, tl.dot(
        tl.trans(grads), values[:, None] * inputs, input_precision='ieee'))

    has_nodes = tl.program_id(0) >= tl.cdiv(count, ROWS)
    if has_nodes | _has(flags, NEEDS_X):
        back = tl.dot(grads, _read(weight, columns, columns < width, inner,
                                   depth), input_precision='ieee')
        _add_to(grad_x, sources, is_row & _has(flags, NEEDS_X), inner, depth,
                values[:, None] * back)
        if has_nodes:
            tl.atomic_add(grad_bias + columns, tl.sum(grads, 0),
                          (columns < width) & (tl.program_id(2) == 0),
                          sem='relaxed')
            dots = tl.sum(back * inputs, 1)
            if _has(flags, SHIFT_BY_ROW):
                tl.atomic_add(grad_shift + rows, dots, is_node, sem='relaxed')
            else:
                tl.atomic_add(grad_shift, tl.sum(dots), sem='relaxed')
