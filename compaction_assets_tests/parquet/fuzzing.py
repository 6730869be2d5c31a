"""Damage one file's footer or page headers, merge it, and judge what comes out.

`python -m compaction_assets_tests.parquet.fuzzing FOLDER SECONDS FIRST_SEED` runs under a cap on
memory, and prints each seed before it is tried, so the last line names a crash or a hang.
"""

import copy
import faulthandler
import json
import resource
import sys
import time
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets.errors import CompactionError
from compaction_assets.iceberg import columns
from compaction_assets.parquet import compact_protocol, page_copy
from compaction_assets.parquet.limits import Limits
from compaction_assets_tests.parquet.files import (
    Dissected,
    merged,
    rows_in,
    rows_of,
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


def main(folder, seconds, first_seed):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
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
        outcomes[try_seed(seed, files, folder)] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
