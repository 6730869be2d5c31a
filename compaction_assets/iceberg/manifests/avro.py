"""Avro container files, read only as far as needed and written from ready-made bytes.

General readers build every metrics map of every manifest entry, and turn dates into objects that
overflow. This one skips what is not asked for, leaves values physical, and tells where a field's
bytes lie, so that an entry can be copied without being encoded again.
"""

import bz2
import io
import json
import os
import struct
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

import fastavro
import pyarrow as pa

from compaction_assets.iceberg.manifests.decoder import OVERRUN, Decoder
from compaction_assets.iceberg.manifests.field_ids import check_field_ids

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_BLOCK_BYTES = 64 * 2**10
_SMALL_BLOCK_BYTES = 512
_MOST_SNAPPY_GAIN = 22

Reader = Callable[[Any], Any]
"""Takes one value from a `Decoder`."""


def long_bytes(value: int) -> bytes:
    zigzag = (value << 1) ^ (value >> 63)
    encoded = bytearray()
    while zigzag > 0x7F:
        encoded.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    encoded.append(zigzag)
    return bytes(encoded)


def optional_long_bytes(value: int | None) -> bytes:
    return b"\x00" if value is None else b"\x02" + long_bytes(value)


def encoder_for(schema: Any) -> Callable[[Any], bytes]:
    parsed = fastavro.parse_schema(schema)

    def encode(record: Any) -> bytes:
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, parsed, record)
        return buffer.getvalue()

    return encode


class Container:
    """A file's header and blocks. A file that is cut off or garbled raises `ValueError`."""

    _last_header: ClassVar[tuple[bytes, dict[bytes, bytes]]] = b"", {}

    def __init__(self, data: bytes) -> None:
        if not data.startswith(_MAGIC):
            raise ValueError("it is not an Avro file")
        # A table's manifests mostly begin alike, and the header is much of a small one.
        start, self.header = Container._last_header
        self._data, self._at = data, len(start)
        if not (start and data.startswith(start)):
            self._read_header()
        self._sync = self._take(_SYNC_BYTES)
        try:
            self.schema_json = self.header[b"avro.schema"]
            check_field_ids(self.schema_json)
        except (LookupError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ValueError("its Avro schema is damaged") from error
        self._blocks = self._decompressed()

    def decompress_now(self) -> None:
        self._blocks = iter(list(self._blocks))

    def records(self, read: Reader) -> Iterator[tuple[bytes, Any]]:
        """Each record, with the block that its spans point into."""
        for count, block in self._blocks:
            decoder = Decoder(block)
            for _ in range(count):
                yield block, _next_record(read, decoder)
            if decoder.tell() != len(block):
                raise ValueError("a block does not match its schema")

    def records_reusing(self, read: Reader, seen: "Seen") -> list[Any]:
        """Decodes only the records that no earlier file had. Each must begin with a string."""
        blocks = self._data[self._at :].split(self._sync)
        if blocks.pop():
            raise ValueError("it is cut off")
        records = []
        for block in blocks:
            # pyiceberg gives each record a block of its own, so most blocks are met again too.
            if (found := seen.blocks.get(block)) is None:
                self._data, self._at = block + self._sync, 0
                found = list(self._reusing(read, seen.records))
                if len(block) < _SMALL_BLOCK_BYTES:
                    seen.blocks[block] = found
            records += found
        return records

    def _reusing(self, read: Reader, seen: dict[bytes, tuple[bytes, Any]]) -> Iterator[Any]:
        for count, block in self._decompressed():
            decoder, scout = Decoder(block), Decoder(block)
            for _ in range(count):
                start, first = scout.tell(), _next_record(Decoder.read_bytes, scout)
                known = seen.get(first)
                if known and block.startswith(known[0], start):
                    decoder.skip(len(known[0]))
                else:
                    record = _next_record(read, decoder)
                    known = seen[first] = block[start : decoder.tell()], record
                yield known[1]
                scout.skip(decoder.tell() - scout.tell())
            if decoder.tell() != len(block):
                raise ValueError("a block does not match its schema")

    def _read_header(self) -> None:
        self._at, self.header = len(_MAGIC), {}
        while count := self._long():
            if count < 0:
                self._long()
            for _ in range(abs(count)):
                key = self._take(self._long())
                self.header[key] = self._take(self._long())
        Container._last_header = self._data[: self._at], self.header

    def _decompressed(self) -> Iterator[tuple[int, bytes]]:
        codec = self.header.get(b"avro.codec", b"null")
        if not (decompress := _DECOMPRESSORS.get(codec)):
            raise ValueError(f"its Avro codec {codec.decode(errors='replace')!r} is unknown")
        while self._at < len(self._data):
            count = self._long()
            packed = self._take(self._long())
            if self._take(_SYNC_BYTES) != self._sync:
                raise ValueError("a block does not end where it should")
            try:
                block = decompress(packed)
            except (pa.ArrowException, OSError, zlib.error) as error:
                raise ValueError("a block is damaged, and cannot be decompressed") from error
            if not 0 <= count <= len(block):
                raise ValueError("a block has an impossible number of records")
            yield count, block

    def _take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if size < 0 or self._at > len(self._data):
            raise ValueError("it is cut off")
        return self._data[start : self._at]

    def _long(self) -> int:
        value = shift = 0
        while (byte := self._take(1)[0]) & 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
        value |= byte << shift
        return (value >> 1) ^ -(value & 1)


class Seen:
    """What files of one schema have held."""

    def __init__(self) -> None:
        self.blocks: dict[bytes, list[Any]] = {}
        self.records: dict[bytes, tuple[bytes, Any]] = {}


class ContainerWriter:
    """Builds a file in memory, compressing as it goes."""

    def __init__(self, schema: Any, header: Mapping[str, str]) -> None:
        self._sync = os.urandom(_SYNC_BYTES)
        entries = {**header, "avro.schema": json.dumps(schema), "avro.codec": "deflate"}
        self._file = bytearray(_MAGIC + long_bytes(len(entries)))
        for text in (text.encode() for entry in entries.items() for text in entry):
            self._file += long_bytes(len(text)) + text
        self._file += long_bytes(0) + self._sync
        self._header_bytes = len(self._file)
        self._block, self._count = bytearray(), 0

    @property
    def body_bytes(self) -> int:
        return len(self._file) - self._header_bytes

    def append(self, record: bytes) -> None:
        self._block += record
        self._count += 1
        if len(self._block) >= _BLOCK_BYTES:
            self._flush()

    def finish(self) -> bytes:
        self._flush()
        return bytes(self._file)

    def _flush(self) -> None:
        if self._count:
            packed = zlib.compress(self._block, level=1, wbits=-15)
            self._file += long_bytes(self._count) + long_bytes(len(packed)) + packed + self._sync
            self._block, self._count = bytearray(), 0


class Compiler:
    """Turns the types of one writer's schema into readers."""

    def __init__(self) -> None:
        self._named: dict[str, Any] = {}

    def record(
        self, schema: Any, wanted: Mapping[int, Callable[[Any], Reader] | None]
    ) -> Callable[[Any], tuple[Any, ...]]:
        """Reads the wanted field ids, in that order, with None for those the writer lacks.

        Each id may come with a function that makes its reader from its type.
        """
        readers: list[Reader] = []
        positions = {}
        for position, field in enumerate(schema["fields"]):
            if (field_id := field.get("field-id")) in wanted:
                positions[field_id] = position
                readers.append((wanted[field_id] or self.value)(field["type"]))
            else:
                readers.append(self.skipper(field["type"]))
        slots = [positions.get(field_id, -1) for field_id in wanted]
        # With fewer than two slots, `itemgetter` gives no tuple.
        pick = itemgetter(*slots) if len(slots) > 1 else lambda row: tuple([row[s] for s in slots])

        steps = [_step(read) for read in readers]

        def read_record(decoder: Any) -> tuple[Any, ...]:
            row: list[Any] = []
            read_int = decoder.read_int
            for is_optional, read in steps:
                if is_optional and not read_int():
                    row.append(None)
                else:
                    row.append(read(decoder) if read else read_int())
            row.append(None)
            return pick(row)

        return read_record

    def value(self, schema: Any, inner: Callable[[Any], Reader] | None = None) -> Reader:
        """Reads any type. `inner` makes the reader for the records within it."""
        schema = self._resolve(schema)
        if isinstance(schema, list):
            return _union([self.value(branch, inner) for branch in schema])
        kind = schema["type"]
        if kind == "record":
            if inner:
                return inner(schema)
            fields = [self.value(field["type"]) for field in schema["fields"]]
            return lambda decoder: tuple([read(decoder) for read in fields])
        if kind == "array":
            read_item = self.value(schema["items"], inner)
            return _array(lambda decoder, count: [read_item(decoder) for _ in range(count)])
        if kind == "map":
            read_value = self.value(schema["values"])
            return _array(lambda d, count: [(d.read_utf8(), read_value(d)) for _ in range(count)])
        if kind == "fixed":
            size = schema["size"]
            return lambda decoder: decoder.read(size)
        return _PRIMITIVES[kind]

    def skipper(self, schema: Any) -> Reader:
        schema = self._resolve(schema)
        if isinstance(schema, list):
            return _union([self.skipper(branch) for branch in schema])
        # Most of an entry is maps of counts and of bounds; each takes one call into C.
        if _pair_shape(schema) == ("int", "long"):
            return Decoder.skip_numbers
        if schema.get("items") in ("int", "long"):
            return partial(Decoder.skip_numbers, per_item=1)
        return self.bytes_by_id(schema)

    def bytes_by_id(self, schema: Any) -> Reader:
        """Reads a map of bounds as something that `as_dict` takes, faster than `value` would."""
        schema = self._resolve(schema)
        if isinstance(schema, list):
            return _union([self.bytes_by_id(branch) for branch in schema])
        is_bounds = _pair_shape(schema) == ("int", "bytes")
        return Decoder.take_bounds if is_bounds else self.value(schema)

    def _resolve(self, schema: Any) -> Any:
        if isinstance(schema, str):
            return self._named.get(schema.rpartition(".")[2]) or {"type": schema}
        if not isinstance(schema, dict | list):
            raise ValueError("its Avro schema is damaged")
        if isinstance(schema, dict) and isinstance(schema.get("name"), str):
            self._named[schema["name"].rpartition(".")[2]] = schema
        return schema


def spanning(read: Reader) -> Reader:
    """Gives (start, value, end), where start and end are offsets into the block."""
    return lambda decoder: (decoder.tell(), read(decoder), decoder.tell())


def emptying(schema: Any, field_ids: Collection[int]) -> Callable[[bytes], bytes]:
    """Gives an encoded record with these fields, which are arrays, made null or empty."""
    compiler = Compiler()
    types = {f["field-id"]: f["type"] for f in schema["fields"] if f.get("field-id") in field_ids}
    read = compiler.record(
        schema, dict.fromkeys(types, lambda kind: spanning(compiler.value(kind)))
    )
    nothing = [long_bytes(t.index("null") if isinstance(t, list) else 0) for t in types.values()]

    def emptied(record: bytes) -> bytes:
        spans = zip(read(Decoder(record)), nothing, strict=True)
        for (start, _, end), empty in reversed(list(spans)):
            record = record[:start] + empty + record[end:]
        return record

    return emptied


def _next_record(read: Reader, decoder: Decoder) -> Any:
    try:
        record = read(decoder)
    except (EOFError, IndexError, UnicodeDecodeError) as error:
        raise ValueError("a record is damaged") from error
    if decoder.tell() > decoder.size:
        raise ValueError(OVERRUN)
    return record


def _pair_shape(schema: Any) -> tuple[Any, ...]:
    items = schema.get("items")
    return tuple(field["type"] for field in items.get("fields", ())) if type(items) is dict else ()


def _union(branches: list[Reader]) -> Reader:
    if len(branches) == 2 and branches[0] is _nothing:
        # Most fields are optional and many are null, which then costs no second call.
        return partial(_optional, branches[1])
    return lambda decoder: branches[decoder.read_int()](decoder)


def _optional(read: Reader, decoder: Decoder) -> Any:
    return read(decoder) if decoder.read_int() else None


def _step(read: Reader) -> tuple[bool, Reader | None]:
    """Whether a field is optional, and its reader unless it is a number. Each saves a call."""
    is_optional = False
    if isinstance(read, partial) and read.func is _optional:
        is_optional, read = True, read.args[0]
    return is_optional, None if read is _read_int else read


def _array(read_items: Callable[[Any, int], Any]) -> Reader:
    def read(decoder: Any) -> tuple[Any, ...]:
        items: tuple[Any, ...] = ()
        while count := decoder.next_count():
            items += tuple(read_items(decoder, count))
        return items

    return read


def _read_int(decoder: Decoder) -> Any:
    return decoder.read_int()


def _nothing(_: Any) -> None:
    return None


def _unsnappy(block: bytes) -> bytes:
    size = 0
    for position, byte in enumerate(block):
        size |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            break
    if size > _MOST_SNAPPY_GAIN * len(block):
        raise ValueError("a block claims an impossible size")
    data = bytes(pa.decompress(block[:-4], size, "snappy", asbytes=True))
    if zlib.crc32(data) != int.from_bytes(block[-4:]):
        raise ValueError("a block fails its checksum")
    return data


_FLOAT, _DOUBLE = struct.Struct("<f").unpack, struct.Struct("<d").unpack
_PRIMITIVES: dict[str, Reader] = {
    "null": _nothing,
    "boolean": lambda decoder: decoder.read(1) != b"\0",
    "int": _read_int,
    "long": _read_int,
    "enum": _read_int,
    "float": lambda decoder: _FLOAT(decoder.read(4))[0],
    "double": lambda decoder: _DOUBLE(decoder.read(8))[0],
    "bytes": Decoder.read_bytes,
    "string": Decoder.read_utf8,
}
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": bytes,
    b"deflate": lambda block: zlib.decompress(block, wbits=-15),
    b"bzip2": bz2.decompress,
    b"snappy": _unsnappy,
    b"zstandard": lambda block: pa.CompressedInputStream(pa.BufferReader(block), "zstd").read(),
}
