"""Gives Numba vectors that stay in the processor's registers.

Its own vectoriser keeps the sums of a row in memory, at half the speed.
"""
import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core.cgutils import alloca_once_value, get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

from .jobs import Indices

_FEATURES = vars(config)['CPU_FEATURES']
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
REGISTER_BYTES = 64 if '+avx512f' in _FEATURES else 32
_I32 = ir.IntType(32)


class Vector(types.Type):
    """LLVM splits a long one into several registers."""
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f'v{lanes}f{dtype.bitwidth}')


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _primitive(returns: Callable[..., Any]) -> Callable[[Any], Any]:
    """Makes a Numba function of one that writes LLVM's instructions.

    ``returns`` maps the types of the arguments to that of the result.
    """
    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any,
                     packed: Any) -> Any:
            values = [builder.extract_value(packed[0], i)
                      for i in range(len(signature.args[0]))]
            return emit(builder, context.get_value_type(signature.return_type),
                        *values)

        def typed(_: Any, *args: Any) -> Any:
            return returns(*args)(types.StarArgTuple(args)), generate

        return intrinsic(prefer_literal=True)(typed)

    return decorate


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, kind, name),
                        args)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None),
                                   value, _I32(0))
    return builder.shuffle_vector(first, first,
                                  ir.VectorType(_I32, lanes)(None))


def _lanes_in(kind: Any, size: int) -> int:
    return size // (4 if isinstance(kind.element, ir.FloatType) else 8)


def _pieces(builder: Any, kind: Any, pointer: Any, count: Any) -> list[Any]:
    """Where the first ``count`` values lie: a register's, or each half's.

    Several registers must be at least half full. Their upper half ends at the
    last value, and may overlap the lower. That needs no mask and no branch.
    """
    if kind.count == _lanes_in(kind, REGISTER_BYTES):
        return [pointer]
    upper = builder.sub(count, count.type(kind.count // 2))
    return [pointer, builder.gep(pointer, [upper])]


def _pick(builder: Any, low: Any, high: Any, start: int, size: int) -> Any:
    places = ir.VectorType(_I32, size)(list(range(start, start + size)))
    return builder.shuffle_vector(low, high, places)


def _move(builder: Any, vector: Any, pointer: Any, count: Any,
          stores: bool) -> Any:
    """Loads or stores the first ``count`` values."""
    pieces = _pieces(builder, vector.type, pointer, count)
    if len(pieces) == 1:
        return _move_masked(builder, vector, pointer, count, stores)
    size, halves = vector.type.count // 2, []
    for i, piece in enumerate(pieces):
        half = _pick(builder, vector, vector, i * size, size)
        place = builder.bitcast(piece, half.type.as_pointer())
        if stores:
            builder.store(half, place, align=1)
        halves.append(half if stores else builder.load(place, align=1))
    return _pick(builder, halves[0], halves[1], 0, 2 * size)


def _move_masked(builder: Any, vector: Any, pointer: Any, count: Any,
                 stores: bool) -> Any:
    """A mask costs time, so a whole vector gets none."""
    kind = vector.type
    place = builder.bitcast(pointer, kind.as_pointer())
    name = f'v{kind.count}{kind.element.intrinsic_name}.p0'
    is_whole = builder.icmp_signed('>=', count, count.type(kind.count))
    result = alloca_once_value(builder, vector)
    with builder.if_else(is_whole) as (whole, part):
        with whole:
            if stores:
                builder.store(vector, place, align=1)
            else:
                builder.store(builder.load(place, align=1), result)
        with part:
            mask = builder.icmp_signed(
                '<', ir.VectorType(_I32, kind.count)(list(range(kind.count))),
                _splat(builder, builder.trunc(count, _I32), kind.count))
            if stores:
                _call(builder, f'llvm.masked.store.{name}', ir.VoidType(),
                      vector, place, _I32(1), mask)
            else:
                builder.store(_call(builder, f'llvm.masked.load.{name}', kind,
                                    place, _I32(1), mask, vector), result)
    return builder.load(result)


def _first(first: Any, *_: Any) -> Any:
    return first


@_primitive(lambda pointer, registers: Vector(
    pointer.dtype, registers.literal_value * REGISTER_BYTES * 8 //
    pointer.dtype.bitwidth))
def zeros(builder: Any, result: Any, pointer: Any, registers: Any) -> Any:
    return result(None)


@_primitive(_first)
def zeros_like(builder: Any, result: Any, vector: Any) -> Any:
    return result(None)


@_primitive(lambda vector: types.int64)
def lanes(builder: Any, result: Any, vector: Any) -> Any:
    return result(vector.type.count)


@_primitive(_first)
def at(builder: Any, result: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [offset])


@_primitive(lambda pointer: types.boolean)
def given(builder: Any, result: Any, pointer: Any) -> Any:
    return builder.icmp_unsigned('!=', pointer, pointer.type(None))


@_primitive(_first)
def load(builder: Any, result: Any, zero: Any, pointer: Any,
         count: Any) -> Any:
    return _move(builder, result(None), pointer, count, stores=False)


@_primitive(_first)
def store(builder: Any, result: Any, vector: Any, pointer: Any,
          count: Any) -> Any:
    return _move(builder, vector, pointer, count, stores=True)


@_primitive(_first)
def add_scaled(builder: Any, result: Any, total: Any, factor: Any,
               vector: Any) -> Any:
    name = f'llvm.fmuladd.v{result.count}{result.element.intrinsic_name}'
    return _call(builder, name, result, _splat(builder, factor, result.count),
                 vector, total)


@_primitive(_first)
def finite_part(builder: Any, result: Any, vector: Any) -> Any:
    zero = result(None)
    is_finite = builder.fcmp_ordered('==', builder.fsub(vector, vector), zero)
    return builder.select(is_finite, vector, zero)


@_primitive(_first)
def prefetch(builder: Any, result: Any, like: Any, pointer: Any,
             count: Any) -> Any:
    """Starts to fetch what a load of such a vector will read."""
    pieces = _pieces(builder, result, pointer, count)
    for piece, offset in itertools.product(pieces, range(
            0, result.count // len(pieces), _lanes_in(result, 64))):
        place = builder.bitcast(builder.gep(piece, [_I32(offset)]),
                                ir.IntType(8).as_pointer())
        _call(builder, 'llvm.prefetch.p0', ir.VoidType(), place, _I32(0),
              _I32(3), _I32(1))
    return like


def reader(job: Any) -> Any:
    """A function that reads such a job, at a pointer to its type of values."""
    def fields(values: Any) -> Any:
        kinds = {int: types.int64, Indices: types.CPointer(types.int32)}
        return types.NamedTuple([kinds.get(kind, values) for kind in
                                 job.__annotations__.values()], job)

    return _primitive(fields)(lambda builder, result, pointer: builder.load(
        builder.bitcast(pointer, result.as_pointer())))


def _give_operator(function: Any, instruction: str) -> None:
    apply = _primitive(_first)(
        lambda builder, _, a, b: getattr(builder, instruction)(a, b))
    overload(function)(lambda a, b: (lambda a, b: apply(a, b))
                       if isinstance(a, Vector) else None)


_give_operator(operator.add, 'fadd')
_give_operator(operator.sub, 'fsub')
