"""Turn annotated structs into Thrift's compact protocol and back, through Apache Thrift."""

from io import BytesIO
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from thrift.protocol.fastbinary import decode_compact, encode_compact
from thrift.Thrift import TType

I8 = Annotated[int, TType.BYTE]
I16 = Annotated[int, TType.I16]
I32 = Annotated[int, TType.I32]
I64 = Annotated[int, TType.I64]


class Struct(msgspec.Struct, gc=False):
    """Fields are numbered from 1 in the order written. One with no default is required."""

    thrift_spec: ClassVar[tuple[Any, ...]]


AnyStruct = TypeVar("AnyStruct", bound=Struct)
ABSENT: Any = None


def describe_structs() -> None:
    """Give each struct the table by which Thrift reads it. Those that it holds come before it."""
    for struct in Struct.__subclasses__():
        hints = get_type_hints(struct, include_extras=True)
        spec: list[Any] = [None]
        for number, name in enumerate(struct.__struct_fields__, 1):
            kind, arguments = _type_of(hints[name])
            spec.append((number, kind, name, arguments, None))
        struct.thrift_spec = tuple(spec)


class _Input:
    """All that Thrift's C decoder asks of a protocol and its transport, which are slow to build."""

    __slots__ = ("container_length_limit", "cstringio_buf", "string_length_limit")

    def __init__(self, data: bytes) -> None:
        self.cstringio_buf = BytesIO(data)
        # Without the limits, a few bad bytes could ask for gigabytes.
        self.string_length_limit = self.container_length_limit = len(data)

    @property
    def trans(self) -> "_Input":
        return self

    def cstringio_refill(self, _partial: bytes, _wanted_bytes: int) -> None:
        raise EOFError


def encode(value: Struct) -> bytes:
    encoded: bytes = encode_compact(value, [type(value), value.thrift_spec])
    return encoded


def decode(struct: type[AnyStruct], data: bytes) -> tuple[AnyStruct, int]:
    """The struct that `data` begins with, and its length. Unknown fields are passed over."""
    source = _Input(data)
    try:
        # As Thrift's generated code calls it for frozen structs, so a missing field is an error.
        value = decode_compact(None, source, [struct, struct.thrift_spec])
    except Exception as error:
        raise ValueError(f"its {struct.__name__} cannot be parsed") from error
    return value, source.cstringio_buf.tell()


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
