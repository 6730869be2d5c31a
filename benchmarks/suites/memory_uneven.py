"""Tables whose rows, or whose files, are nothing like their average."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from pyiceberg.catalog import Catalog
from pyiceberg.types import BinaryType, DoubleType, ListType, LongType, StringType

from benchmarks.suites.memory_files import commit_all, create_table, id_ranges, linked, write_file
from compaction_assets.iceberg.manifests import entries

MIB = 2**20
_LIST = ListType(100, DoubleType(), element_required=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Tenants:
    """One tenant in 200 has large documents. A sort by tenant brings them all together."""

    name: str
    files: int = 20
    rows_per_file: int = 50_000
    document_bytes: int = 200_000

    def build(self, catalog: Catalog) -> None:
        table = create_table(catalog, tenant=LongType(), body=StringType())
        random, files = np.random.default_rng(0), []
        for ids in id_ranges(self.files, self.rows_per_file):
            tenants = random.integers(200, size=len(ids))
            body = _text(random, np.where(tenants == 7, self.document_bytes, 20))
            files.append(write_file(table, {"id": ids, "tenant": tenants, "body": body}))
        commit_all(catalog, table, files)


@dataclass(frozen=True, slots=True, kw_only=True)
class UnevenLists:
    """Short lists, and in each file a run of adjacent long ones."""

    name: str
    files: int = 5
    short: int = 100_000
    long: int = 1_000

    def build(self, catalog: Catalog) -> None:
        table, random = create_table(catalog, values=_LIST), np.random.default_rng(0)
        lengths = random.integers(5, size=self.short + self.long)
        lengths[self.short // 2 :][: self.long] = 30_000
        file = write_file(table, {"id": np.arange(len(lengths)), "values": _lists(random, lengths)})
        commit_all(catalog, table, linked([file], self.files))


@dataclass(frozen=True, slots=True, kw_only=True)
class Prose:
    """Rows of 1 KB of text that compresses well. `same_key` is the share of rows with one `x`."""

    name: str
    files: int = 16
    rows_per_file: int = 80_000
    same_key: float = 0.0

    def build(self, catalog: Catalog) -> None:
        table = create_table(catalog, x=LongType(), y=LongType(), body=StringType())
        random, files = np.random.default_rng(0), []
        for ids in id_ranges(2, self.rows_per_file):
            x, y = random.integers(10**6, size=(2, len(ids)))
            x[random.random(len(ids)) < self.same_key] = 500_000
            body = _text(random, np.full(len(ids), 1_000), repeats_after=4_099)
            files.append(write_file(table, {"id": ids, "x": x, "y": y, "body": body}))
        commit_all(catalog, table, linked(files, self.files))


@dataclass(frozen=True, slots=True, kw_only=True)
class ManyPartitions:
    """Two tiny files in each."""

    name: str
    partitions: int
    columns: int

    def build(self, catalog: Catalog) -> None:
        names = [f"c{number}" for number in range(2, self.columns)]
        table = create_table(catalog, part=LongType(), **dict.fromkeys(names, StringType()))
        with table.update_spec() as spec:
            spec.add_identity("part")
        files, cells = [], {name: [f"{name} of row {n}" for n in range(3)] for name in names}
        for part, ids in enumerate(id_ranges(self.partitions, 3)):
            file = write_file(table, {"id": ids, "part": [part] * 3, **cells})
            files += linked([replace(file, spec_id=table.spec().spec_id, partition=(part,))], 2)
        commit_all(catalog, table, files)


@dataclass(frozen=True, slots=True, kw_only=True)
class NewlyPartitioned:
    """Unpartitioned files, each with rows of all the partitions of a later spec."""

    name: str
    partitions: int

    def build(self, catalog: Catalog) -> None:
        table = create_table(catalog, part=LongType(), body=StringType())
        random, files = np.random.default_rng(0), []
        for ids in id_ranges(20, 100_000):
            parts, sizes = random.integers(self.partitions, size=len(ids)), np.full(len(ids), 300)
            files.append(
                write_file(table, {"id": ids, "part": parts, "body": _text(random, sizes)})
            )
        commit_all(catalog, table, files)
        with catalog.load_table(table.name()).update_spec() as spec:
            spec.add_identity("part")


@dataclass(frozen=True, slots=True, kw_only=True)
class ManyDeleteFiles:
    """Equality delete files of one key each."""

    name: str
    delete_files: int

    def build(self, catalog: Catalog) -> None:
        table = create_table(catalog, amount=LongType())
        data = [write_file(table, {"id": ids, "amount": ids}) for ids in id_ranges(6, 20_000)]
        keys = (_deleting(table, [3 * number]) for number in range(self.delete_files))
        commit_all(catalog, table, data, keys)


@dataclass(frozen=True, slots=True, kw_only=True)
class RandomTable:
    """Heavy-tailed text, blobs and lists, and options to compact them with. The seed fixes all."""

    seed: int
    most_bytes: int = 500 * MIB
    """Decoded."""

    @property
    def name(self) -> str:
        return f"random-{self.seed}"

    @property
    def options(self) -> dict[str, Any]:
        """A budget that is too small stands for the least that is accepted."""
        random = np.random.default_rng([self.seed, 1])
        budget = [100, 400, 512, 700, 1024][random.integers(5)] * MIB
        strategy = [
            {},
            {"copy_pages": False},
            {"strategy": "sort", "sort_by": "key"},
            {"strategy": "zorder", "sort_by": "key,id"},
            {"deduplicate_by": "id", "latest_by": "key"},
        ][self.seed % 5]
        groups = {"max_group_size": 20 * MIB} if random.random() < 0.25 else {}
        return {"memory_budget": budget, "rewrite_all": True, **strategy, **groups}

    def build(self, catalog: Catalog) -> None:
        random = np.random.default_rng(self.seed)
        kinds = {"text": StringType(), "blob": BinaryType(), "list": _LIST}
        chosen = [name for name in kinds if random.random() < 0.5] or [random.choice([*kinds])]
        table = create_table(catalog, key=LongType(), **{name: kinds[name] for name in chosen})
        files, rows = int(random.integers(3, 9)), int(10 ** random.uniform(3, 5))
        each_bytes = self.most_bytes * random.uniform(0.3, 1) / files / len(chosen)
        tail, is_clustered = random.uniform(0.5, 1.5), random.random() < 0.5
        largest, period = 2 ** random.integers(15, 23), [4_099, 65_537, 2**21][random.integers(3)]
        writer = {"use_dictionary": bool(random.integers(2)), "write_batch_size": 16}
        writer["row_group_size"] = [rows, rows // 3 + 1][random.integers(2)]
        written = []
        for ids in id_ranges(files, rows):
            weights = random.pareto(tail, rows)
            weights = np.roll(np.sort(weights), rows // 3) if is_clustered else weights
            sizes = _scaled(weights, each_bytes, largest)
            # The key follows the size, so sorting brings the large rows together.
            columns = {"id": ids, "key": np.log2(sizes + 1).astype(np.int64)}
            for name in chosen:
                values = (
                    _lists(random, sizes // 8) if name == "list" else _text(random, sizes, period)
                )
                columns[name] = values.cast(pa.large_binary()) if name == "blob" else values
            written.append(write_file(table, columns, **writer))
        deletes = [[_deleting(table, np.arange(0, files * rows, 7))]] * int(random.integers(2))
        commit_all(catalog, table, written, *deletes)


def _scaled(weights: np.ndarray, total_bytes: float, largest: int) -> np.ndarray:
    """Sizes in proportion to the weights, up to `largest`, that come near the total."""
    scale = total_bytes / weights.sum()
    for _ in range(20):
        scale *= total_bytes / max(np.minimum(scale * weights, largest).sum(), total_bytes / 4)
    return np.minimum(scale * weights, largest).astype(np.int64)


def _deleting(table: Any, ids: Any) -> entries.Entry:
    file = write_file(table, {"id": ids})
    return replace(file, content=entries.EQUALITY_DELETES, equality_ids=(1,))


def _text(random: np.random.Generator, sizes: np.ndarray, repeats_after: int = 2**21) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    letters = np.resize(random.integers(97, 123, repeats_after, np.uint8), offsets[-1])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(letters)]
    return pa.Array.from_buffers(pa.large_string(), len(sizes), buffers)


def _lists(random: np.random.Generator, lengths: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    numbers = np.resize(random.integers(1_000, size=300_007).astype(np.float64), offsets[-1])
    return pa.LargeListArray.from_arrays(offsets, numbers)
