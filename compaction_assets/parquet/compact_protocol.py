"""Turn annotated structs into Thrift's compact protocol and back, through Apache Thrift."""

from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocolAccelerated
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

I8 = Annotated[int, TType.BYTE]
I16 = Annotated[int, TType.I16]
I32 = Annotated[int, TType.I32]
I64 = Annotated[int, TType.I64]


class Struct(msgspec.Struct, gc=False):
    """Fields are numbered from 1 in the order written. One with no default is required."""

    thrift_spec: ClassVar[tuple[Any, ...]]


AnyStruct = TypeVar("AnyStruct", bound=Struct)
ABSENT: Any = None


def described(struct: type[AnyStruct]) -> type[AnyStruct]:
    hints = get_type_hints(struct, include_extras=True)
    spec: list[Any] = [None]
    for number, name in enumerate(struct.__struct_fields__, 1):
        kind, arguments = _type_of(hints[name])
        spec.append((number, kind, name, arguments, None))
    struct.thrift_spec = tuple(spec)
    return struct


def encode(value: Struct) -> bytes:
    buffer = TMemoryBuffer()
    TBase.write(value, TCompactProtocolAccelerated(buffer))
    return bytes(buffer.getvalue())


def decode(struct: type[AnyStruct], data: bytes) -> tuple[AnyStruct, int]:
    """The struct that `data` begins with, and its length. Unknown fields are passed over."""
    buffer = TMemoryBuffer(data)
    # Without the limits, a few bad bytes could ask for gigabytes.
    protocol = TCompactProtocolAccelerated(
        buffer, string_length_limit=len(data), container_length_limit=len(data), fallback=False
    )
    try:
        # As Thrift's generated code calls it for frozen structs, so a missing field is an error.
        value = protocol._fast_decode(None, protocol, [struct, struct.thrift_spec])
    except Exception as error:
        raise ValueError(f"its {struct.__name__} cannot be parsed") from error
    return value, buffer.cstringio_buf.tell()


def _type_of(hint: Any) -> tuple[int, Any]:
    if get_origin(hint) is Annotated:
        return get_args(hint)[1], None
    if get_origin(hint) is list:
        return TType.LIST, (*_type_of(get_args(hint)[0]), False)
    if get_args(hint):
        return _type_of(get_args(hint)[0])
    if issubclass(hint, Struct):
        return TType.STRUCT, [hint, hint.thrift_spec]
    return (TType.BOOL, None) if hint is bool else (TType.STRING, "BINARY")
