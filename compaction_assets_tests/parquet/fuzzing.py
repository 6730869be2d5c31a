"""Damage one file's footer or pages, merge it, and judge what comes out.

`python -m compaction_assets_tests.parquet.fuzzing FOLDER SECONDS FIRST_SEED [MODE]` runs under a
cap on memory, and prints each seed before it is tried, so the last line names a crash or a hang.
The modes are `copied`, `transcoded`, and `bodies`, which damages what transcoded pages hold.
"""

import copy
import faulthandler
import json
import resource
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets.errors import CompactionError
from compaction_assets.iceberg import columns
from compaction_assets.parquet.format import compact_protocol, structs
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.transcoding import codecs
from compaction_assets.parquet.write import page_copy
from compaction_assets_tests.parquet.files import (
    TRANSCODING,
    Dissected,
    merged,
    read,
    rows_in,
    rows_of,
    transcoded_bytes,
    write_with_duckdb,
    write_with_pyarrow,
)

MEMORY_CAP_BYTES = 3 * 2**29
HANG_SECONDS = 60
ROWS = 24
SCHEMA = Schema(
    t.NestedField(1, "id", t.LongType(), required=True),
    t.NestedField(2, "text", t.StringType()),
    t.NestedField(3, "city", t.StringType()),
    t.NestedField(4, "point", t.StructType(t.NestedField(7, "x", t.DoubleType()))),
    t.NestedField(5, "tags", t.ListType(8, t.IntegerType(), element_required=False)),
    t.NestedField(6, "amount", t.DecimalType(25, 2)),
)
# Only a file with no nested column takes the path of tiny files.
FLAT = SCHEMA.select("id", "text", "city", "amount")
CONTENT = pa.Table.from_pylist(
    [
        {
            "id": n,
            "text": f"text number {n}",
            "city": ["Oslo", "Lima", None][n % 3],
            "point": {"x": n / 3} if n % 7 else None,
            "tags": [n * 10 + k for k in range(n % 4)],
            "amount": n * 10**15,
        }
        for n in range(ROWS)
    ],
    columns.arrow_schema(SCHEMA.fields),
)
_NUMBERS = [0, 1, 2, 3, 4, 6, 7, 8, -1, 127, 2**20, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]


def sound_files(folder):
    """Each with its schema and codec, and taken apart."""
    codecs = ["zstd", "snappy", "none", "gzip", "lz4", "brotli", "zstd", "none"]
    flat = CONTENT.select(FLAT.column_names)
    files = [
        (SCHEMA, "snappy", write_with_duckdb(folder / "duckdb", CONTENT, "COMPRESSION snappy")),
        (FLAT, "zstd", write_with_duckdb(folder / "flat-duckdb", flat)),
        (FLAT, "zstd", write_with_pyarrow(folder / "flat-pyarrow", flat, max_rows_per_page=10)),
    ]
    for number, codec in enumerate(codecs):
        path = write_with_pyarrow(
            folder / f"pyarrow-{number}",
            CONTENT,
            compression=codec,
            data_page_version="1.0" if number % 4 == 3 else "2.0",
            use_dictionary=number % 3 != 2 or ["city"],
            row_group_size=14 if number % 2 else None,
            max_rows_per_page=10,
            write_page_checksum=number % 2 == 0,
            store_schema=number == 1,
        )
        files.append((SCHEMA, codec, path))
    return [(*file, Dissected.of(file[-1])) for file in files]


def damaged(random, sound, path):
    parts, kind = copy.deepcopy(sound), random.randrange(5)
    if kind == 0:
        return parts.save(path, lambda encoded: _with_bad_bytes(random, encoded))
    if kind == 1:
        return parts.save(path, lambda _: _with_bad_field(random, parts.footer))
    chunk = random.choice(parts.pages)
    page = random.choice(chunk)
    if kind == 2:
        page[0] = _with_bad_bytes(random, compact_protocol.encode(page[0]))
    elif kind == 3:
        page[0] = _with_bad_field(random, page[0])
    elif random.random() < 0.2:
        chunk.remove(page) if random.random() < 0.5 else chunk.append(page)
    else:
        data = parts.save(path).read_bytes()
        # The footer's length and the closing mark, or a cut anywhere.
        cut = len(data) - 8 if random.random() < 0.5 else random.randrange(len(data))
        path.write_bytes(data[:cut] + _with_bad_bytes(random, data[-8:]))
        return path
    return parts.save(path)


def with_bad_body(random, sound, path):
    """Under a header that fits it, and mostly compressed soundly, so that it is decoded."""
    parts = copy.deepcopy(sound)
    meta, chunk = random.choice([*zip(parts.chunks, parts.pages, strict=True)])
    header, body = page = random.choice([page for page in chunk if page[1]])
    name, second = structs.CODECS[meta.codec], header.data_page_header_v2
    is_packed = name != "none" and not (second and second.is_compressed is False)
    if is_packed and random.random() < 0.2:
        page[1] = _with_bad_bytes(random, body)
    else:
        at = (
            second.definition_levels_byte_length + second.repetition_levels_byte_length
            if second
            else 0
        )
        codec = codecs.arrow_codec(name) if is_packed else None
        size = header.uncompressed_page_size - at
        plain = body[:at] + codec.decompress(body[at:], size, asbytes=True) if codec else body
        # Levels and bit widths are at the start.
        end = random.choice([12, len(plain)])
        plain = _with_bad_bytes(random, plain[:end].ljust(4)) + plain[end:]
        page[1] = plain[:at] + codec.compress(plain[at:], asbytes=True) if codec else plain
        header.uncompressed_page_size, header.crc = len(plain), None
    header.compressed_page_size = len(page[1])
    return parts.save(path)


def _with_bad_bytes(random, encoded):
    data = bytearray(encoded)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at = random.randrange(len(data))
        data[at : at + 1] = random.choice(
            [
                bytes([data[at] ^ 1 << random.randrange(8)]),
                bytes([data[at] ^ 1 << random.randrange(8)]),
                random.randbytes(1),
                random.randbytes(2),
                b"",
                b"\xff\xff\xff\xff\x07",
                data[at : at + 1] * random.choice([2, 300]),
            ]
        )
    return bytes(data)


def _with_bad_field(random, root):
    """Still Thrift, with one field dropped or changed."""
    owner, name = random.choice(list(_fields(root)))
    value = getattr(owner, name)
    if isinstance(value, bool):
        changes = [not value]
    elif isinstance(value, int):
        changes = [value + 1, value - 1, 2 * value, *random.sample(_NUMBERS, 4)]
    elif isinstance(value, bytes | list):
        changes = [value[:0], value[1:], value[:-1], value[::-1], value + value[-1:]]
    else:
        changes = []
    setattr(owner, name, random.choice([None, *changes]))
    try:
        return compact_protocol.encode(root)
    except OverflowError:
        setattr(owner, name, None)
        return compact_protocol.encode(root)


def _fields(value):
    if isinstance(value, list):
        for item in value:
            yield from _fields(item)
    for name in getattr(value, "__struct_fields__", ()):
        if getattr(value, name) is not None:
            yield value, name
            yield from _fields(getattr(value, name))


def try_seed(seed, files, folder):
    random = Random(seed)
    schema, codec, neighbour, sound = random.choice(files)
    bad = damaged(random, sound, folder / "damaged")
    paths = random.choice([[bad, neighbour], [neighbour, bad]])
    options = {
        "rows": [ROWS, ROWS],
        "codec": random.choice([codec, codec, codec, None]),
        "limits": random.choice([Limits(), Limits(batch_bytes=300, read_ahead_bytes=2000)]),
    }
    try:
        result = merged(schema, paths, **options)
    except CompactionError as error:
        problem = str(error)
    else:
        found = rows_in(result)
        if found == 2 * rows_of(CONTENT.select([field.name for field in schema.fields])):
            return "right, with copied pages" if result.bytes_copied else "right"
        # The damage may leave a readable file that says something else, such as another field id.
        assert found == rows_in(merged(schema, paths, copy_pages=False, **options))
        assert len(found) == 2 * ROWS == 2 * sum(map(len, pq.ParquetFile(bad).iter_batches(ROWS)))
        return "as the ordinary reader reads it"
    assert str(bad) in problem, problem
    return "refused"


def try_transcoding(seed, files, folder, damage):
    random = Random(seed)
    schema, codec, neighbour, sound = random.choice(files)
    bad, place = damage(random, sound, folder / "damaged"), random.randrange(3)
    paths = [bad if n == place else neighbour for n in range(3)]
    deleted = random.choice([(), (), range(1, 3 * ROWS, 5)])
    limits = random.choice([TRANSCODING, replace(TRANSCODING, read_ahead_bytes=2000)])
    options = {"rows": [ROWS] * 3, "deleted": deleted, "codec": random.choice([codec, "zstd"])}
    try:
        result = merged(schema, paths, limits=limits, **options)
    except CompactionError as error:
        problem = str(error)
    else:
        assert transcoded_bytes(result)
        [found] = [read(file.location) for file in result.files]
        written = pa.concat_tables(3 * [CONTENT.select([field.name for field in schema.fields])])
        if _bits(found) == _bits(written.take([n for n in range(3 * ROWS) if n not in deleted])):
            return "right"
        [other] = merged(schema, paths, copy_pages=False, **options).files
        assert _bits(found) == _bits(read(other.location))
        return "as the ordinary reader reads it"
    assert str(bad) in problem, problem
    return "refused"


def _bits(content):
    """Damaged text need not be UTF-8, and a damaged decimal may have too many digits."""
    schema = [
        field.with_type(pa.large_binary()) if field.name in ("text", "city") else field
        for field in content.schema
    ]
    return rows_of(content.cast(pa.schema(schema)))


MODES = {
    "copied": try_seed,
    "transcoded": partial(try_transcoding, damage=damaged),
    "bodies": partial(try_transcoding, damage=with_bad_body),
}


def main(folder, seconds, first_seed, mode="copied"):
    # The cap counts what is reserved and never touched, such as the stacks of more threads.
    cap = MEMORY_CAP_BYTES * (1 if mode == "copied" else 2)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    faulthandler.enable()
    page_copy.LEAST_PAGE_BYTES = 1
    files, outcomes = sound_files(folder), Counter()
    end = time.monotonic() + seconds
    for seed in count(first_seed):
        # A slow machine still tries enough to see each outcome.
        if time.monotonic() > end and outcomes.total() >= 100:
            break
        print(seed, flush=True)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        outcomes[MODES[mode](seed, files, folder)] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])
