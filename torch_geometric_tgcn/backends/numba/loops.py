"""The loops of the jobs, for any width, in float32 or float64."""
from collections.abc import Callable
from typing import Any, TypeAlias

from numba import njit
from numba.extending import register_jitable

from ..csr import MAX_RUN
from .jobs import OPTIONS, TILE, Sorting, Sweep, Values, padded, scratch_layout
from .vectors import (
    REGISTER_BYTES,
    add_scaled,
    at,
    finite_part,
    given,
    lanes,
    load,
    prefetch,
    reader,
    store,
    zeros,
    zeros_like,
)

Vector: TypeAlias = Any
ROWS_AHEAD = 4
read_sweep, read_sorting = reader(Sweep), reader(Sorting)
# Python never calls these, and wrappers would take time to compile.
INNER: Any = dict(OPTIONS, no_cpython_wrapper=True, no_cfunc_wrapper=True)
inner = njit(**INNER)
register_jitable(**OPTIONS)(padded)
register_jitable(**OPTIONS)(scratch_layout)


def in_blocks(most: int, spare: int) -> Callable[[Any], Any]:
    """Runs a loop on blocks of columns, of ``most`` registers, or for the last
    columns of a half, a quarter and so on.

    It leaves less than ``spare`` quarters of a long block unused. A load or a
    store allows two.
    """
    def decorate(loop: Any) -> Any:
        loop = inner(loop)

        def across(like: Values, width: int, args: Any) -> None:
            first, one = 0, lanes(zeros(like, 1))
            while first < width:
                left = width - first
                if most >= 8 and left > 2 * (4 - spare) * one:
                    count = min(left, 8 * one)
                    loop(zeros(like, 8), first, count, *args)
                elif most >= 4 and left > (4 - spare) * one:
                    count = min(left, 4 * one)
                    loop(zeros(like, 4), first, count, *args)
                elif left > one:
                    count = min(left, 2 * one)
                    loop(zeros(like, 2), first, count, *args)
                else:
                    count = left
                    loop(zeros(like, 1), first, count, *args)
                first += count

        return inner(across)

    return decorate


@njit(forceinline=True, **INNER)
def add_entries(sums: Vector, count: int, x: Values, job: Sweep, entry: int,
                end: int, ahead: int) -> Vector:
    def add_entry(sums: Vector, entry: int) -> Vector:
        if ahead:
            prefetch(sums, at(x, job.col[entry + ahead] * job.width), count)
        return add_scaled(sums, job.value[entry],
                          load(sums, at(x, job.col[entry] * job.width), count))

    # The exit in the middle also stops LLVM from unrolling, which would slow
    # short rows.
    is_narrow, odd = lanes(sums) <= lanes(zeros(x, 1)), zeros_like(sums)
    while entry < end:
        sums = add_entry(sums, entry)
        if entry + 1 == end:
            break
        if is_narrow:  # Two sums need not wait for each other.
            odd = add_entry(odd, entry + 1)
        else:
            sums = add_entry(sums, entry + 1)
        entry += 2
    return sums + odd if is_narrow else sums


@in_blocks(8, spare=2)
def sparse_rows(zero: Vector, first: int, count: int, job: Sweep, start: int,
                stop: int, out: Values, out_step: int) -> None:
    x, width, ahead = at(job.x, first), job.width, job.lookahead
    if job.rowptr[stop] + ahead > job.rowptr[job.num_rows]:
        ahead = 0

    end, following = job.rowptr[start], job.rowptr[start + 1]
    for row in range(start, stop):
        # Each end is read a row early, so that its loop need not wait for it.
        entry, end, following = end, following, job.rowptr[min(row + 2, stop)]
        # Among the gathers, the processor loses track of so many streams.
        if ahead and (job.add_step or given(job.other)):
            coming = row + ROWS_AHEAD
            prefetch(zero, at(out, (coming - start) * out_step + first), count)
            prefetch(zero, at(x, coming * width), count)
            if job.add_step:
                prefetch(zero, at(job.add, coming * width + first), count)
            if given(job.other):
                prefetch(zero, at(job.other, coming * width + first), count)
            if given(job.total):
                prefetch(zero, at(job.total, coming * width + first), count)

        if end - entry <= MAX_RUN:
            sums = add_entries(zero, count, x, job, entry, end, ahead)
        else:  # Kahan's sum of short runs keeps the digits of a long row.
            sums = lost = zero
            for begin in range(entry, end, MAX_RUN):
                part = add_entries(lost, count, x, job, begin,
                                   min(begin + MAX_RUN, end), ahead)
                before, sums = sums, sums + part
                lost = finite_part(part - (sums - before))

        if given(job.shift):
            own = job.shift[row * job.shift_step]
            if given(job.diagonal):
                own += job.diagonal[row]
            sums = add_scaled(sums, own, load(zero, at(x, row * width), count))
        if given(job.add):
            term = load(zero, at(job.add, row * job.add_step + first), count)
            sums = (add_scaled(sums, job.factor[0], term)
                    if given(job.factor) else sums + term)
        store(sums, at(out, (row - start) * out_step + first), count)


# Six rows of sums fill three quarters of the registers.
@in_blocks(4 if REGISTER_BYTES == 64 else 2, spare=1)
def dense_rows(zero: Vector, first: int, count: int, num_rows: int, depth: int,
               left: Values, row_step: int, col_step: int, right: Values,
               right_step: int, add: Values, add_step: int, out: Values,
               out_step: int) -> None:
    """``out = left @ right + add``, where ``right`` has padded rows."""
    for row in range(0, num_rows, 6):
        spare = num_rows - 1 - row  # Past the end, the last row repeats.
        a0 = at(left, row * row_step)
        a1 = at(a0, min(1, spare) * row_step)
        a2 = at(a0, min(2, spare) * row_step)
        a3 = at(a0, min(3, spare) * row_step)
        a4 = at(a0, min(4, spare) * row_step)
        a5 = at(a0, min(5, spare) * row_step)
        s0 = s1 = s2 = s3 = s4 = s5 = zero
        for k in range(depth):
            b = load(zero, at(right, k * right_step + first), count)
            s0 = add_scaled(s0, a0[k * col_step], b)
            s1 = add_scaled(s1, a1[k * col_step], b)
            s2 = add_scaled(s2, a2[k * col_step], b)
            s3 = add_scaled(s3, a3[k * col_step], b)
            s4 = add_scaled(s4, a4[k * col_step], b)
            s5 = add_scaled(s5, a5[k * col_step], b)
        for i, total in enumerate((s0, s1, s2, s3, s4, s5)):
            if i <= spare:
                if given(add):
                    term = at(add, (row + i) * add_step + first)
                    total = total + load(zero, term, count)
                store(total, at(out, (row + i) * out_step + first), count)


@inner
def copy(num_rows: int, width: int, source: Values, row_step: int,
         col_step: int, out: Values) -> None:
    for row in range(num_rows):
        for col in range(width):
            out[row * padded(width) + col] = source[row * row_step +
                                                    col * col_step]


@inner
def add_rows(num_rows: int, width: int, x: Values, step: int,
             out: Values) -> None:
    zero = zeros(x, 1)
    for first in range(0, width, lanes(zero)):
        total, count = zero, width - first
        for row in range(num_rows):
            total = total + load(zero, at(x, row * step + first), count)
        store(total + load(zero, at(out, first), count), at(out, first), count)


@inner
def add_multiple(out: Values, factor: float, x: Values, size: int) -> None:
    zero = zeros(x, 1)
    for i in range(0, size, lanes(zero)):
        total = add_scaled(load(zero, at(out, i), size - i), factor,
                           load(zero, at(x, i), size - i))
        store(total, at(out, i), size - i)


@njit(fastmath={'reassoc', 'contract'}, **INNER)
def dot(a: Values, b: Values, count: int) -> float:
    total = a[count - 1] * b[count - 1]  # The others stay aligned.
    for i in range(count - 1):
        total += a[i] * b[i]
    return total


@inner
def first_row(job: Sweep, part: int) -> int:
    """Splits the rows into parts of equal work."""
    if not given(job.rowptr):
        return job.num_rows * part // job.parts
    low, high = 0, job.num_rows
    goal = (job.rowptr[high] + high * job.row_cost) * part // job.parts
    while low < high:
        middle = (low + high) // 2
        if job.rowptr[middle] + middle * job.row_cost < goal:
            low = middle + 1
        else:
            high = middle
    return low


@inner
def sweep_part(job: Sweep, part: int) -> None:
    width, out_width = job.width, job.out_width
    step, weight_step = padded(width), padded(out_width)
    ends = scratch_layout(width, out_width)
    dots = at(job.scratch, part * job.scratch_step)
    sums, outer = at(dots, ends[0]), at(dots, ends[1])
    tile, weight = at(dots, ends[2]), at(dots, ends[3])
    for i in range(ends[2] if given(job.outer) else ends[1]):
        dots[i] = 0
    for i in range(job.scratch_step - ends[2]):  # Padding is read too.
        tile[i] = 0
    weighs = given(job.weight) and given(job.out)
    if weighs:
        copy(width, out_width, job.weight, job.weight_row_step,
             job.weight_col_step, weight)

    end = first_row(job, part + 1)
    for start in range(first_row(job, part), end, TILE):
        size, x = min(TILE, end - start), at(job.x, start * width)
        if out_width == 0:
            rows, rows_step = at(job.out, start * width), width
        elif given(job.rowptr) or given(job.outer):
            rows, rows_step = tile, step
        else:
            rows, rows_step = x, width

        if given(job.rowptr):
            sparse_rows(x, width, (job, start, start + size, rows, rows_step))
        elif given(job.outer):
            copy(size, width, x, width, 1, tile)
        if weighs:
            out = at(job.out, start * out_width)
            dense_rows(x, out_width, (size, width, rows, rows_step, 1, weight,
                                      weight_step, job.bias, 0, out,
                                      out_width))
        if given(job.outer):
            inputs = at(job.inputs, start * out_width)
            dense_rows(x, width, (out_width, size, inputs, 1, out_width, tile,
                                  step, outer, step, outer, step))
        if given(job.sums):
            add_rows(size, width, x, width, sums)
        if given(job.total):
            add_multiple(at(job.total, start * width), job.factor[0], x,
                         size * width)
        if given(job.dots):
            other = at(job.other, start * width)
            if job.shift_step == 0:
                dots[0] += dot(x, other, size * width)
            for row in range(size * job.shift_step):
                job.dots[start + row] = dot(at(x, row * width),
                                            at(other, row * width), width)


@inner
def finish(job: Sweep) -> None:
    """Adds up the parts' own sums, always in the same order."""
    ends, own = scratch_layout(job.width, job.out_width), job.scratch
    add_rows(job.parts - 1, ends[2] if given(job.outer) else ends[1],
             at(own, job.scratch_step), job.scratch_step, own)
    if given(job.dots) and job.shift_step == 0:
        job.dots[0] = own[0]
    for col in range(job.width):
        if given(job.sums):
            job.sums[col] = own[ends[0] + col]
        if given(job.outer):
            for row in range(job.out_width):
                job.outer[col * job.out_width + row] = own[
                    ends[1] + row * padded(job.width) + col]


def sweep(begin: int, end: int, pointer: Values) -> None:
    """A :class:`threads.Task`. The part after the last finishes the job."""
    job = read_sweep(pointer)
    for part in range(begin, end):
        if part < job.parts:
            sweep_part(job, part)
        else:
            finish(job)


def sort(begin: int, end: int, pointer: Values) -> None:
    """A stable counting sort, as a :class:`threads.Task` of one part."""
    job = read_sorting(pointer)
    ends, in_row_order, in_col_order = job.out_rowptr, True, True
    for row in range(job.num_rows + 1):
        ends[row] = 0
    last_row = last_col = 0
    for i in range(job.size):
        row, col = job.row[i * job.row_step], job.col[i * job.col_step]
        ends[row + 1] += 1
        in_row_order &= row >= last_row
        in_col_order &= col >= last_col
        last_row, last_col = row, col

    start = longest = 0
    for row in range(1, job.num_rows + 1):  # Each row begins empty.
        length, ends[row] = ends[row], start
        start, longest = start + length, max(longest, length)
    for i in range(job.size):
        row = job.row[i * job.row_step]
        place = ends[row + 1]
        ends[row + 1] = place + 1
        job.out_col[place] = job.col[i * job.col_step]
        job.out_value[place] = job.value[i * job.value_step]

    symmetric = in_col_order
    for i in range(job.size * in_col_order):
        symmetric &= (job.out_col[i] == job.row[i * job.row_step]
                      and job.out_value[i] == job.value[i * job.value_step])
    job.found[0], job.found[1] = longest, in_row_order
    job.found[2], job.found[3] = in_col_order, symmetric
