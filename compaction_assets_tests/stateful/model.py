"""A table, the changes that other engines make to it, and the rows that each snapshot must hold."""

import os
import uuid
from collections import Counter
from itertools import count

from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import update
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.transforms import IdentityTransform, TruncateTransform
from pyiceberg.types import IntegerType, LongType, NestedField, StringType

from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.avro_files import DATA, POSITION_DELETES
from compaction_assets_tests.kit.catalogs import NAME, MemoryCatalog
from compaction_assets_tests.kit.locations import path_of
from compaction_assets_tests.kit.reference_reader import LAST_UPDATED, ROW_ID
from compaction_assets_tests.kit.rival import Rival, partition_of

ID, CITY = 1, 2
_SCHEMA = Schema(
    NestedField(ID, "id", LongType()),
    NestedField(CITY, "city", StringType()),
    NestedField(3, "amount", IntegerType()),
)
_SPECS = [
    PartitionSpec(spec_id=0),
    PartitionSpec(PartitionField(CITY, 1000, IdentityTransform(), "city"), spec_id=1),
    PartitionSpec(PartitionField(CITY, 1001, TruncateTransform(1), "initial"), spec_id=2),
]
_PROPERTIES = {
    "write.metadata.previous-versions-max": "4",
    "commit.retry.num-retries": "2",
    "commit.retry.min-wait-ms": "0",
    "commit.status-check.num-retries": "1",
    "commit.status-check.min-wait-ms": "0",
}


class BrokenTableError(AssertionError):
    """A row was lost, duplicated, changed or brought back, or a snapshot cannot be read."""


def _lineage(snapshot) -> dict:
    return {row[ID]: (row.get(ROW_ID), row.get(LAST_UPDATED)) for row in reader.rows(snapshot)}


class Model:
    versions, rows_per_file, merge_on_read_share = (1, 2, 2, 2, 3, 3), 2, 0.7

    def __init__(self, folder, random) -> None:
        self._random, self._values = random, count()
        version = random.choice(self.versions)
        properties = {**_PROPERTIES, "format-version": str(min(version, 2))}
        metadata = new_table_metadata(
            _SCHEMA, _SPECS[0], UNSORTED_SORT_ORDER, f"file://{folder}", properties, uuid.uuid4()
        )
        specs = {"partition_specs": _SPECS, "default_spec_id": random.choice([0, 1, 1])}
        self.catalog = MemoryCatalog(metadata.model_copy(update=specs))
        if version == 3:
            self.catalog.upgrade_to_3()
        self.rival = Rival(self.catalog, NAME)
        self._expected: dict[int, list[dict]] = {}
        self._parents: dict[int, int | None] = {}
        self._needs: dict[int, set[str]] = {}
        self._ours: set[int] = set()
        self._tags: dict[str, int] = {}
        self._merges_on_read = random.random() < self.merge_on_read_share
        for _ in range(random.randint(1, 2)):
            files = [self._new_rows(city) for city in ("Oslo", "Oslo", "Rome", "Rome")]
            files = files if not self._expected else files[1:3]
            self.expect(self.rows + [row for rows in files for row in rows], self._append(files))
        if self._merges_on_read and version > 1:
            for _ in range(random.randint(0, 2)):
                random.choice([self.delete_by_position, self.upsert_by_equality])()

    @property
    def metadata(self):
        return self.catalog.metadata

    @property
    def rows(self) -> list[dict]:
        return self._expected.get(self.metadata.current_snapshot_id, [])

    def changes(self) -> dict:
        """What other engines may do now, with weights."""
        weights = {
            self.append: 3,
            self.delete: 2,
            self.overwrite: 1,
            self.compact: 1,
            self.rewrite_manifests: 1,
            self.roll_back: 2,
            self.expire: 3,
            self.undo_for_good: 2,
            self.write_to_another_branch: 1,
            self.change_schema: 1,
            self.change_spec: 1,
        }
        if self.metadata.format_version < 3:
            weights[self.upgrade] = 1.5
        if self.metadata.format_version > 1 and self._merges_on_read:
            weights |= {
                self.delete_by_position: 9,
                self.upsert_by_equality: 5,
                self.backdate_equality_delete: 1.5,
                self.rewrite_deletes: 2,
            }
        return weights

    def append(self) -> None:
        new = self._new_rows()
        self.expect(self.rows + new, self._append([new]))

    def delete(self) -> None:
        doomed, rest = self._pick_rows()
        self.expect(rest, self.rival.delete(doomed))

    def overwrite(self) -> None:
        (doomed, rest), new = self._pick_rows(), self._new_rows()
        self.expect(rest + new, self.rival.delete(doomed, new))

    def delete_by_position(self) -> None:
        doomed, rest = self._pick_rows()
        file_scoped = self._random.random() < 0.5
        self.expect(rest, self.rival.delete_by_position(doomed, file_scoped=file_scoped))

    def upsert_by_equality(self, *, backdated=False) -> None:
        """By any one or two columns of a live row, in its partition or in the whole table."""
        found = [(f, row) for f, rows in reader.scan(self.rival.head) for row in rows.values()]
        if not found:
            return
        file, picked = self._random.choice(found)
        last = self.metadata.schema().fields[-1].field_id
        ids = self._random.choice([[ID], [ID], [ID], [ID, CITY], [ID, last], [last], [CITY]])
        key = {id: picked.get(id) for id in ids}
        beside = file if file.partition and self._random.random() < 0.6 else None
        age = file.sequence_number + 1 if backdated else None
        gone = {
            row[ID]
            for other, row in found
            if reader.matches(row, key)
            and (not beside or (other.spec_id, other.partition) == (file.spec_id, file.partition))
            and (not backdated or other.sequence_number < age)
        }
        new = [self._new_rows()[0] | key][: self._random.randint(0, 1)]
        rest = [row for row in self.rows if row[ID] not in gone]
        self.expect(rest + new, self.rival.delete_by_equality(key, new, beside=beside, age=age))

    def backdate_equality_delete(self) -> None:
        self.upsert_by_equality(backdated=True)

    def rewrite_deletes(self) -> None:
        self.expect(self.rows, self.rival.rewrite_deletes(file_scoped=self._random.random() < 0.5))

    def compact(self) -> None:
        files = [file.location for file in reader.live_files(self.rival.head)]
        self.expect(self.rows, self.rival.compact(self._some(files)))

    def rewrite_manifests(self) -> None:
        self.expect(self.rows, self.rival.rewrite_manifests())

    def roll_back(self) -> None:
        self.rival.point_at(self._random.choice(self.metadata.snapshots[-3:]).snapshot_id)

    def expire(self) -> None:
        kept = {ref.snapshot_id for ref in self.metadata.refs.values()}
        old = [s.snapshot_id for s in self.metadata.snapshots if s.snapshot_id not in kept]
        self.rival.expire(self._random.choice([old, self._some(old)]))

    def undo_for_good(self) -> None:
        """Roll the last commit back, and expire it."""
        head = self.rival.head
        if self.metadata.snapshot_by_id(head.parent_snapshot_id):
            self.rival.point_at(head.parent_snapshot_id)
            if all(ref.snapshot_id != head.snapshot_id for ref in self.metadata.refs.values()):
                self.rival.expire([head.snapshot_id])

    def write_to_another_branch(self) -> None:
        other, new = Rival(self.catalog, NAME, "audit"), self._new_rows()
        other.point_at(self.metadata.current_snapshot_id)
        self.expect(self.rows + new, other.append(new))

    def tag(self) -> None:
        snapshot_id = self._random.choice(self.metadata.snapshots).snapshot_id
        name = f"tag-{len(self._tags)}"
        self._tags[name] = snapshot_id
        self.rival.change(
            update.SetSnapshotRefUpdate(ref_name=name, type="tag", snapshot_id=snapshot_id)
        )

    def change_schema(self) -> None:
        """Add a column, or drop, replace, rename or widen the last."""
        keys, extras = self.metadata.schema().fields[:2], self.metadata.schema().fields[2:]
        new_id, schema_id = self.metadata.last_column_id + 1, len(self.metadata.schemas)
        choices = [[*extras, NestedField(new_id, f"added_{new_id}", IntegerType())]]
        if extras:
            *others, last = extras
            choices += [
                others,
                [*others, NestedField(new_id, last.name, IntegerType())],
                [*others, NestedField(last.field_id, f"renamed_{schema_id}", last.field_type)],
                [*others, NestedField(last.field_id, last.name, LongType())],
            ]
        schema = Schema(*keys, *self._random.choice(choices), schema_id=schema_id)
        self.rival.change(
            update.AddSchemaUpdate(schema=schema), update.SetCurrentSchemaUpdate(schema_id=-1)
        )

    def change_spec(self) -> None:
        self.rival.change(update.SetDefaultSpecUpdate(spec_id=self._random.randrange(len(_SPECS))))

    def upgrade(self) -> None:
        if self.metadata.format_version == 1:
            self.rival.change(update.UpgradeFormatVersionUpdate(format_version=2))
        else:
            self.catalog.upgrade_to_3()

    def expect(self, rows: list[dict], snapshot, *, keeps_lineage=False) -> None:
        """Say what a new snapshot must hold."""
        if keeps_lineage:
            self._ours.add(snapshot.snapshot_id)
        self._expected[snapshot.snapshot_id] = rows
        # A conversion that was undone for good may be sent again, with new files under the same id.
        self._needs.pop(snapshot.snapshot_id, None)
        self._parents[snapshot.snapshot_id] = snapshot.parent_snapshot_id

    def was_undone_for_good(self, snapshot_id: int) -> bool:
        ancestor = self.metadata.current_snapshot_id
        while ancestor not in (None, snapshot_id):
            ancestor = self._parents[ancestor]
        return ancestor is None and not self.metadata.snapshot_by_id(snapshot_id)

    def check(self) -> None:
        """Every retained snapshot holds its rows, and has all its files."""
        for name, snapshot_id in self._tags.items():
            if getattr(self.metadata.snapshot_by_name(name), "snapshot_id", None) != snapshot_id:
                raise BrokenTableError(f"The table lost {name}")
        for snapshot in self.metadata.snapshots:
            if snapshot.snapshot_id not in self._needs:
                try:
                    self._needs[snapshot.snapshot_id] = reader.needed_locations(snapshot)
                    self._check_rows(snapshot)
                    self._check_version_3(snapshot)
                except FileNotFoundError as error:
                    raise BrokenTableError(f"A new snapshot lacks a file: {error}") from error
        for location in self.needed_locations():
            if not os.path.exists(path_of(location)):
                raise BrokenTableError(f"A snapshot lacks a file: {location}")

    def needed_locations(self) -> set[str]:
        return set().union(*(self._needs[s.snapshot_id] for s in self.metadata.snapshots))

    def _check_rows(self, snapshot) -> None:
        ids = [field.field_id for field in self.metadata.schema().fields]
        found, expected = (
            Counter(tuple(row.get(id) for id in ids) for row in rows)
            for rows in (reader.rows(snapshot), self._expected[snapshot.snapshot_id])
        )
        if found != expected:
            raise BrokenTableError(
                f"The rows changed: lost {list(expected - found)}, gained {list(found - expected)}"
            )
        for file, rows in reader.scan(snapshot):
            for row in rows.values():
                if partition_of(self.metadata, file.spec_id, row) != file.partition:
                    raise BrokenTableError(f"{row} is in the partition {file.partition}")

    def _check_version_3(self, snapshot) -> None:
        if snapshot.first_row_id is None:
            return
        lineage = _lineage(snapshot)
        row_ids = {row_id for row_id, _ in lineage.values()}
        if len(lineage) != len(row_ids) or not row_ids <= set(range(self.metadata.next_row_id)):
            raise BrokenTableError(f"Row ids are missing, shared or not yet given out: {lineage}")
        parent = self.metadata.snapshot_by_id(snapshot.parent_snapshot_id)
        is_ours = snapshot.snapshot_id in self._ours
        if is_ours and parent.first_row_id is not None and lineage != _lineage(parent):
            raise BrokenTableError(f"The lineage changed from {_lineage(parent)} to {lineage}")
        files = reader.live_files(snapshot)
        locations = {file.location for file in files if file.content == DATA}
        for file in files:
            if file.is_vector and file.referenced not in locations:
                raise BrokenTableError(f"A vector outlives its data file: {file}")
            is_new = file.snapshot_id == snapshot.snapshot_id
            if is_new and file.content == POSITION_DELETES and not file.is_vector:
                raise BrokenTableError(f"Version 3 takes no new position delete file: {file}")

    def _append(self, files):
        return self.rival.append(*files, merge_manifests=self._random.random() < 0.3)

    def _new_rows(self, city=None) -> list[dict]:
        ids = [field.field_id for field in self.metadata.schema().fields]
        city = city or self._random.choice(["Oslo", "Rome", "Riga", None])
        return [
            {id: next(self._values) for id in ids} | {CITY: city} for _ in range(self.rows_per_file)
        ]

    def _pick_rows(self):
        """A condition that matches a few rows, and the rows that it spares."""
        picked = self._random.sample(self.rows, min(len(self.rows), self._random.randint(1, 2)))
        ids = {row[ID] for row in picked}
        return (lambda row: row[ID] in ids), [row for row in self.rows if row[ID] not in ids]

    def _some(self, items: list) -> list:
        return [item for item in items if self._random.random() < 0.5]
