"""Damage a table's manifest and its list, again and again, and plan it each time.

It runs in a process of its own, since the fault to be found would crash the interpreter.
Usage: python -m compaction_assets_tests.iceberg.manifests.damaging FOLDER ROUNDS
"""

import io
import random
import sys
from pathlib import Path

import fastavro
import pyarrow as pa

from compaction_assets import CompactionError, Policy, plan
from compaction_assets.iceberg.manifests.avro import long_bytes
from compaction_assets.iceberg.manifests.manifest_list import ListReader
from compaction_assets_tests.kit.lake import Lake, local

_POLICIES = Policy(), Policy(where="city = 'Oslo'"), Policy(strategy="sort", sort_by=["id"])


def uncompressed(data: bytes) -> bytes:
    """So that damage reaches the records, and not only the decompressor."""
    reader, out = fastavro.reader(io.BytesIO(data)), io.BytesIO()
    fastavro.writer(out, reader.writer_schema, reader, sync_marker=bytes(range(16)))
    return out.getvalue()


def damaged(data: bytes, chance: random.Random) -> bytes:
    first_block = data.index(data[-16:]) + 16
    at = chance.randrange(chance.choice([0, first_block, first_block]), len(data))
    huge = long_bytes(chance.choice([1, -1]) * 2 ** chance.randrange(8, 63))
    patch = chance.choice([chance.randbytes(1), chance.randbytes(8), huge, b"\xff" * 12, b"7"])
    return data[:at] + patch + data[at + len(patch) :]


def main(folder: str, rounds: int) -> None:
    lake = Lake(Path(folder))
    table = lake.create(partition_by=["city", "id"])
    table.append(pa.table({"id": [1, 2, 3], "city": ["Oslo", "Lima", "Oslo"]}))
    snapshot = table.current_snapshot()
    chance, refused = random.Random(1), 0
    for location in snapshot.manifest_list, snapshot.manifests(table.io)[0].manifest_path:
        sound = local(location).read_bytes()
        forms = sound, *[uncompressed(sound)] * 3
        for _ in range(rounds):
            local(location).write_bytes(data := damaged(chance.choice(forms), chance))
            try:
                plan(table, chance.choice(_POLICIES))
                if location == snapshot.manifest_list:
                    ListReader().rows_in(location, data)
            except CompactionError as error:
                refused += 1
                # A list that names another manifest shows only in that one's absence.
                if location not in str(error) and location != snapshot.manifest_list:
                    raise
        local(location).write_bytes(sound)
    print(refused)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
