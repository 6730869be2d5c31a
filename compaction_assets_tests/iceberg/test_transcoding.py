"""Deletes, lineage and schema evolution hold when a table's pages are transcoded."""

import pytest
from pyiceberg import types as t
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.schema import Schema

from compaction_assets import Policy, compact
from compaction_assets_tests.kit import reference_reader
from compaction_assets_tests.kit.catalogs import NAME, MemoryCatalog
from compaction_assets_tests.kit.rival import Rival

pytestmark = pytest.mark.usefixtures("small_jobs_are_transcoded")

ID, CITY, COUNT, NOTE = 1, 2, 3, 4
SCHEMA = Schema(
    t.NestedField(ID, "id", t.LongType(), required=True),
    t.NestedField(CITY, "city", t.StringType()),
    t.NestedField(COUNT, "count", t.IntegerType()),
)


def events(first, **more):
    return [
        {ID: n, CITY: ["Oslo", "Lima", None][n % 3], COUNT: n % 7}
        | ({NOTE: more["note"]} if more else {})
        for n in range(first, first + 60)
    ]


def compact_and_compare(catalog, rival):
    def rows():
        scanned = reference_reader.rows(rival.head)
        known = [{k: v for k, v in row.items() if v is not None} for row in scanned]
        return sorted(known, key=lambda row: row[ID])

    before = rows()

    report = compact(catalog.load_table(NAME, PyArrowFileIO()), Policy(rewrite_all=True))

    assert report.work.bytes_transcoded
    assert len(reference_reader.live_files(rival.head)) == 1
    assert rows() == before
    return before


@pytest.mark.filterwarnings("ignore:Failed to delete old metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_deleted_rows_stay_deleted_across_changes_of_schema_and_two_rewrites(lake, version):
    catalog = MemoryCatalog(lake.create(SCHEMA).metadata)
    rival = Rival(catalog, NAME)
    rival.append(events(0), events(100), events(200))
    rival.delete_by_position(lambda row: row[ID] % 10 == 0 or 100 <= row[ID] < 200)
    rival.delete_by_equality({CITY: "Lima"}, events(300))
    with rival.table.update_schema() as update:
        update.update_column("count", t.LongType()).add_column("note", t.StringType())
    rival.table.update_schema().rename_column("city", "town").commit()
    if version == 3:
        catalog.upgrade_to_3()
    rival.append(events(400, note="new"))

    first = compact_and_compare(catalog, rival)
    rival.append(events(500, note=None))
    rival.delete_by_position(lambda row: row[ID] % 4 == 1)
    rival.delete_by_equality({CITY: None}, events(600, note="last"))
    second = compact_and_compare(catalog, rival)

    assert (len(first), len(second)) == (192, 176)
    assert all((reference_reader.ROW_ID in row) == (version == 3) for row in second)
