"""Checked access to arrays, and the decorators that mark a function as a loop."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from compaction_assets.parquet.compiled import records

Bytes = Annotated[Any, np.dtype(np.uint8)]
Indices = Annotated[Any, np.dtype(np.uint32)]
Words = Annotated[Any, np.dtype(np.int64)]
Chunks = Annotated[Any, records.CHUNK]
Counts = Annotated[Any, records.COUNTS]
Footers = Annotated[Any, records.FOOTER]
Leaves = Annotated[Any, records.LEAF]
NewPages = Annotated[Any, records.NEW_PAGE]
Pages = Annotated[Any, records.PAGE]
Spans = Annotated[Any, records.SPAN]
Totals = Annotated[Any, records.TOTALS]

Function = TypeVar("Function", bound=Callable[..., Any])

EXPORTED: list[Any] = []
_WORD = ir.IntType(64)


def loop(function: Function, **options: bool) -> Function:
    compiled = njit(
        boundscheck=True,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        # Without numba's runtime, the machine code can be loaded without numba.
        _nrt=False,
        **options,
    )(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    return loop(function, forceinline=True)


def exported(function: Function) -> Function:
    """A loop that Python calls. It takes numbers and the arrays named above, and gives a number."""
    EXPORTED.append(compiled := loop(function))
    return compiled


def _intrinsic(function: Callable[..., Any]) -> Any:
    return intrinsic(function)


def view_at(context: Any, builder: Any, array_type: Any, address: Any, count: Any) -> Any:
    array = context.make_array(array_type)(context, builder)
    item = _WORD(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    convert = builder.inttoptr if address.type == _WORD else builder.bitcast
    data = convert(address, array.data.type)
    populate_array(array, data, shape=[count], strides=[item], itemsize=item, meminfo=None)
    return array._getvalue()


def _checked_address(context: Any, builder: Any, kind: Any, value: Any, at: Any, count: Any) -> Any:
    array = context.make_array(kind)(context, builder, value)
    # Taken as unsigned, a negative number is too large.
    is_outside = builder.or_(
        builder.icmp_unsigned(">", count, array.nitems),
        builder.icmp_unsigned(">", at, builder.sub(array.nitems, count)),
    )
    with builder.if_then(is_outside, likely=False):
        context.call_conv.return_user_exc(builder, IndexError, ())
    return builder.gep(array.data, [at])


@_intrinsic
def part(_: Any, array: Any, start: Any, count: Any) -> Any:
    """`count` items from `start`. Unlike a slice, it raises if they are not all there."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _checked_address(context, builder, array, *values)
        return view_at(context, builder, array, address, values[2])

    return array(array, types.int64, types.int64), generate


@_intrinsic
def scratch(_: Any, count: Any) -> Any:
    """A constant number of words on the stack."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    words = types.int64[::1]

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        address = cgutils.alloca_once(builder, _WORD, size=count.literal_value)
        return view_at(context, builder, words, address, _WORD(count.literal_value))

    return words(count), generate


@_intrinsic
def address_of(_: Any, data: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(data)(context, builder, values[0]).data, _WORD)

    return types.int64(data), generate


@_intrinsic
def bytes_at(_: Any, address: Any, count: Any) -> Any:
    """The one access that cannot be checked: it is only for ranges that `part` has passed."""
    data = types.uint8[::1]

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return view_at(context, builder, data, *values)

    return data(types.int64, types.int64), generate


@_intrinsic
def load_whole(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes, as a little-endian number."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _checked_address(context, builder, data, values[0], values[1], _WORD(8))
        return builder.load(builder.bitcast(address, _WORD.as_pointer()), align=1)

    return types.int64(data, types.int64), generate


@_intrinsic
def store(_: Any, data: Any, at: Any, word: Any) -> Any:
    """Eight bytes, as a little-endian number."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _checked_address(context, builder, data, values[0], values[1], _WORD(8))
        builder.store(values[2], builder.bitcast(address, _WORD.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(data, types.int64, types.int64), generate


@_intrinsic
def copy(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """Bytes, between two arrays that do not overlap."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        written = _checked_address(context, builder, target, values[0], values[1], values[4])
        read = _checked_address(context, builder, source, values[2], values[3], values[4])
        cgutils.raw_memcpy(builder, written, read, values[4], 1)
        return context.get_dummy_value()

    return types.none(target, types.int64, source, types.int64, types.int64), generate


@_intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start loading an item into the processor's cache. It is a hint, which cannot fault."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        item = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        for_reading, keep_close, is_data = map(ir.IntType(32), (0, 3, 1))
        arguments = [builder.bitcast(item, cgutils.voidptr_t), for_reading, keep_close, is_data]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments
        )
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


@_intrinsic
def swap_bytes(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.bswap(values[0])


@inlined
def require(condition: bool) -> None:
    if not condition:
        raise ValueError


@inlined
def load(data: Bytes, at: int) -> Any:
    """Eight bytes, with zeros for any that lie past the end."""
    if at + 8 <= len(data):
        return load_whole(data, at)
    word = 0
    for position in range(len(data) - at):
        word |= signed(data[at + position]) << 8 * position
    return word


@inlined
def load_first(data: Bytes, at: int, count: int) -> Any:
    """Up to eight bytes, with zeros after the first `count`."""
    word = load(data, at)
    return word if count >= 8 else word & (1 << 8 * count) - 1


@inlined
def signed(number: Any) -> Any:
    return np.int64(number)
