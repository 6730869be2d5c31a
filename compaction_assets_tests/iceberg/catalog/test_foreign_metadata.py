"""Metadata that pyiceberg does not understand is kept as it was, or else refused by name."""

import gzip
import json

import pytest

from compaction_assets import CompactionError, UnsupportedTableError, compact, maintain
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets_tests.kit.catalogs import rest_catalog_of
from compaction_assets_tests.kit.lake import local

UPKEEP = {"expire_older_than": "0s", "orphans_older_than": "0s", "allow_recent_orphans": True}
GEOHASH = {"source-id": 2, "field-id": 1000, "name": "cell", "transform": "geohash[5]"}
PRESTO = "presto-sum-data-size-bytes-v1"


def stored(table):
    return json.loads(local(table.metadata_location).read_text())


def edited(lake, table, edit):
    edit(metadata := stored(table))
    local(table.metadata_location).write_text(json.dumps(metadata, indent=2))
    return load_table(lake.catalog, table.name())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_unknown_keys_and_transforms_outlive_our_commits(lake, version):
    def edit(metadata):
        metadata |= {"format-version": version, "x-top": {"a": [1, None, "é"]}}
        if version == 3:
            metadata["next-row-id"] = 0
        metadata["partition-specs"].append({"spec-id": 1, "fields": [GEOHASH], "x": 1})
        metadata["last-partition-id"] = 1000
        metadata["schemas"][0]["fields"][0]["x"] = 2
        for item in (*metadata["snapshots"], *metadata["metadata-log"], metadata["refs"]["main"]):
            item["x"] = 3

    table = lake.fragmented(properties={"format-version": str(min(version, 2))})
    table = edited(lake, table, edit)
    before, ids = stored(table), lake.ids(table)

    compact(table)
    first, ours = stored(table)["snapshots"]
    assert (first, "x" in ours) == (before["snapshots"][0], False)
    maintain(table, **UPKEEP)

    after = stored(lake.load(table))
    for key in ("x-top", "partition-specs", "schemas"):
        assert after[key] == before[key]
    assert after["snapshots"] == [ours]
    assert after["refs"] == {"main": before["refs"]["main"] | {"snapshot-id": ours["snapshot-id"]}}
    assert after["metadata-log"][0] == before["metadata-log"][0]
    assert lake.ids(table) == ids


def test_metadata_is_compressed_if_the_table_asks(lake):
    table = lake.fragmented(properties={"write.metadata.compression-codec": "GZIP"})
    table = edited(lake, table, lambda metadata: metadata.update(x=1))
    ids = lake.ids(table)

    compact(table)
    maintain(table, **UPKEEP)

    path = local(lake.load(table).metadata_location)
    assert path.name.startswith("00003-")
    assert path.name.endswith(".gz.metadata.json")
    assert json.loads(gzip.decompress(path.read_bytes()))["x"] == 1
    assert lake.ids(table) == ids


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_blob_of_an_unknown_type_is_kept(lake):
    table = lake.fragmented()
    ids, path = lake.ids(table), f"{table.location()}/metadata/presto.stats"
    local(path).write_bytes(b"PFA1")
    of = {"snapshot-id": table.metadata.current_snapshot_id}
    blobs = [of | {"type": PRESTO, "sequence-number": 1, "fields": [2], "properties": {"a": "9"}}]
    sizes = {"file-size-in-bytes": 4, "file-footer-size-in-bytes": 4}
    file = of | sizes | {"statistics-path": path, "blob-metadata": blobs}
    table = edited(lake, table, lambda metadata: metadata.update(statistics=[file]))

    compact(table)
    maintain(table, **UPKEEP)

    table = lake.load(table)
    assert stored(table)["statistics"] == [
        file | {"snapshot-id": table.metadata.current_snapshot_id}
    ]
    assert local(path).exists()
    with rest_catalog_of(table) as rest:
        assert load_table(rest, table.name()).metadata.statistics == table.metadata.statistics
    assert lake.ids(table) == ids


def with_default(kind, value):
    field = {"id": 3, "name": "new", "required": False, "type": kind, "initial-default": value}
    return lambda metadata: metadata["schemas"][0]["fields"].append(field)


def with_two_sources(metadata):
    field = {"source-ids": [1, 2], "field-id": 1000, "name": "both", "transform": "zorder"}
    metadata["partition-specs"].append({"spec-id": 1, "fields": [field]})


def with_inline_manifests(metadata):
    metadata["snapshots"][0]["manifests"] = [metadata["snapshots"][0].pop("manifest-list")]


LIST = {"type": "list", "element-id": 4, "element": "int", "element-required": False}
MAP = {"type": "map", "key-id": 4, "key": "int", "value-id": 5, "value": "int"}
STRUCT = {"type": "struct", "fields": [{"id": 4, "name": "a", "type": "int", "required": False}]}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (with_default(STRUCT, {}), "default value for a column of the type struct"),
        (with_default(LIST, [1]), "default value for a column of the type list"),
        (
            with_default(MAP | {"value-required": False}, {"keys": [], "values": []}),
            "default value for a column of the type map",
        ),
        (with_two_sources, "transform of several columns"),
        (with_inline_manifests, "`manifests` inline"),
    ],
)
def test_what_cannot_be_loaded_is_named(lake, edit, cause):
    table = lake.fragmented(files=1, properties={"format-version": "1"})

    with pytest.raises(UnsupportedTableError, match=cause):
        edited(lake, table, edit)
    with rest_catalog_of(table) as rest, pytest.raises(UnsupportedTableError, match=cause):
        load_table(rest, table.name())


def test_broken_metadata_is_not_blamed_on_the_network(lake):
    with pytest.raises(CompactionError, match="cannot read its metadata file"):
        edited(lake, lake.create(), lambda metadata: metadata.pop("location"))
