"""Stores that allow less than everything: what still works there, and what `doctor` says."""

import gzip
import json
import re
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import quote_plus, unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets import CompactionError, Policy, compact, maintain, prepare, storage
from compaction_assets.cli.commands import run
from compaction_assets_tests.kit.servers.fault_proxy import Answer, proxy
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties
from compaction_assets_tests.servers.installed import catalog_variables
from compaction_assets_tests.servers.s3_faults import s3_error
from compaction_assets_tests.servers.s3_tables import S3Table

pytestmark = pytest.mark.servers

RULES = {
    "no listing": lambda r: "list-type" in r.path,
    "no foreign files": lambda r: r.method in ("PUT", "POST") and "_compaction" in unquote(r.path),
    "no deletes": lambda r: r.method == "DELETE" or "?delete" in r.path,
    "no writes": lambda r: r.method in ("PUT", "POST"),
    "no reads": lambda r: r.method in ("GET", "HEAD") and "list-type" not in r.path,
}


@pytest.fixture
def restricted(s3_port, rest_uri):
    """Gives the catalog's properties, for a store that denies what the rules name."""
    with proxy(s3_port) as s3:

        def properties(*rules: str) -> dict[str, str]:
            denied = s3_error(403, "AccessDenied", "Access Denied")

            def rule(request):
                if any(RULES[each](request) for each in rules):
                    return denied
                answer = request.forward()
                # Amazon does not tell who may not list that a key is missing.
                return denied if answer.status == 404 and "no listing" in rules else answer

            s3.rule = rule
            return {"uri": rest_uri, **s3_properties(s3.port)}

        yield properties


@pytest.mark.parametrize("rule", ["no listing", "no foreign files"])
def test_table_is_compacted_and_expired_all_the_same(rest_table, restricted, file_io, rule, caplog):
    rest_table.grow().delete_multiples_of(7)
    table = load_catalog("rest", **restricted(rule), **file_io).load_table(rest_table.name)

    staged = prepare(table)
    rest_table.grow(files=1).delete_multiples_of(5)
    assert staged.commit().work.files_removed == 5
    maintain(table, expire_older_than="0s")

    assert "is staged in memory" in caplog.text
    assert "if this run is killed, its work is lost and its files stay as orphans" in caplog.text
    assert not rest_table.strays()


def test_sql_catalog_writes_its_metadata_without_a_listing(
    restricted, s3_port, mirror, file_io, tmp_path
):
    sql = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"s3://{BUCKET}/sql"}
    rival = S3Table(load_catalog("sql", **sql, **s3_properties(s3_port)), mirror).grow()
    table = load_catalog("sql", **restricted("no listing") | sql | file_io).load_table(rival.name)

    assert compact(table).files_after == 1
    assert rival.compactions == 1
    assert not rival.strays()


def test_data_path_that_pyarrow_would_cut_is_refused(rest_table, restricted, monkeypatch, capsys):
    rest_table.mirror.put(bystander := f"{rest_table.grow().location}/team", b"not ours")
    table = load_catalog("rest", **restricted()).load_table(rest_table.name)
    table.transaction().set_properties({"write.data.path": f"{bystander}#2"}).commit_transaction()

    with pytest.raises(CompactionError, match="cuts a location at #"):
        compact(table)

    assert doctor(monkeypatch, capsys, restricted(), rest_table.name)[1]["write"][0] == "failed"
    assert storage.read_bytes(table.io, bystander) == b"not ours"


def test_staging_folder_that_was_asked_for_must_work(rest_table, restricted):
    table = load_catalog("rest", **restricted("no listing")).load_table(rest_table.grow().name)

    with pytest.raises(CompactionError, match="Cannot list"):
        compact(table, Policy(staging_location=f"s3://{BUCKET}/staging"))


def test_rewrite_that_is_staged_on_disk_outlives_its_process(rest_table, restricted, tmp_path):
    catalog, on_disk = (
        load_catalog("rest", **restricted("no listing")),
        Policy(staging_location=str(tmp_path)),
    )
    prepare(catalog.load_table(rest_table.grow().name), on_disk)

    report = compact(catalog.load_table(rest_table.name), on_disk)

    assert (report.work.files_removed, rest_table.compactions) == (5, 1)
    assert not rest_table.strays()


@pytest.mark.parametrize("kind", ["Parquet", "CSV"])
def test_s3_inventory_stands_in_for_a_listing(rest_table, restricted, file_io, kind):
    mirror, then = rest_table.mirror, datetime.now(UTC) - timedelta(days=9)
    mirror.put(orphan := f"{rest_table.grow().location}/data/a b+c.parquet", b"PAR1")
    keys = [location.split("/", 3)[3] for location in mirror.stored(rest_table.location)]
    keys.append(orphan.split("/", 3)[3] + ".gone")
    part = f"inventory/{rest_table.name}/0.{'parquet' if kind == 'Parquet' else 'csv.gz'}"
    buffer = pa.BufferOutputStream()
    if kind == "Parquet":
        rows = [{"bucket": BUCKET, "key": key, "last_modified_date": then} for key in keys]
        pq.write_table(pa.Table.from_pylist(rows), buffer)
        content = buffer.getvalue().to_pybytes()
    else:
        lines = (f'"{BUCKET}","{quote_plus(key)}","{then:%Y-%m-%dT%H:%M:%S}.000Z"' for key in keys)
        content = gzip.compress("\n".join(lines).encode())
    with mirror.s3.open_output_stream(f"{BUCKET}/{part}", compression=None) as stream:
        stream.write(content)
    manifest = {
        "destinationBucket": f"arn:aws:s3:::{BUCKET}",
        "fileFormat": kind,
        "fileSchema": "Bucket, Key, LastModifiedDate",
        "files": [{"key": part}],
    }
    mirror.put(inventory := f"s3://{BUCKET}/{part}.manifest.json", json.dumps(manifest).encode())
    table = load_catalog("rest", **restricted("no listing"), **file_io).load_table(rest_table.name)
    at_once = {"orphans_older_than": "0s", "allow_recent_orphans": True}
    time.sleep(1)  # S3 rounds a file's time to the second.

    with pytest.raises(CompactionError, match="give orphan_inventory"):
        maintain(table, remove_orphans=True)
    young = maintain(table, remove_orphans=True, orphan_inventory=inventory)
    report = maintain(table, **at_once, orphan_inventory=inventory)

    assert (young.orphans.files, report.orphans.files) == ((), (orphan,))
    assert "gone, or may not be read: 1" in " ".join(report.warnings)
    assert not rest_table.strays()
    mirror.s3.delete_file(
        next(f"{BUCKET}/{k}" for k in sorted(keys) if "/00000-" in k and ".json" in k)
    )
    with pytest.raises(CompactionError, match="Give a newer inventory"):
        maintain(table, **at_once, orphan_inventory=inventory)


def doctor(monkeypatch, capsys, properties, name) -> tuple[int, dict]:
    for variable, value in catalog_variables("default", properties).items():
        monkeypatch.setenv(variable, value)
    code = run(["doctor", name, "--json"])
    checks = json.loads(capsys.readouterr().out)["checks"]
    return code, {c["name"]: (c["status"], c["permission"]) for c in checks if c["status"] != "ok"}


@pytest.mark.parametrize(
    ("rules", "code", "expected"),
    [
        ((), 0, {}),
        (("no reads",), 1, {"read": ("failed", "s3:GetObject")}),
        (("no foreign files",), 0, {"staging": ("limited", "s3:PutObject")}),
        (("no deletes",), 0, {"delete": ("limited", "s3:DeleteObject")}),
        (
            ("no listing",),
            0,
            dict.fromkeys(("list", "staging"), ("limited", "s3:ListBucket"))
            | {"clocks": ("unknown", None)},
        ),
        (
            ("no writes",),
            1,
            {"write": ("failed", "s3:PutObject"), "staging": ("limited", "s3:PutObject")}
            | dict.fromkeys(("delete", "clocks"), ("unknown", None)),
        ),
    ],
)
def test_doctor_names_what_the_store_denies(
    rest_table, restricted, file_io, monkeypatch, capsys, rules, code, expected
):
    before = rest_table.grow(files=1).table.metadata_location
    if "no reads" in rules and "pyarrow" in file_io["py-io-impl"]:
        # pyarrow looks at a file before it deletes it.
        expected = expected | {"delete": ("limited", "s3:DeleteObject")}

    found = doctor(monkeypatch, capsys, restricted(*rules) | file_io, rest_table.name)

    assert found == (code, expected)
    assert rest_table.table.metadata_location == before
    assert len(rest_table.strays()) == (
        3 if "delete" in expected and "no writes" not in rules else 0
    )


@pytest.mark.parametrize(
    ("denied", "code", "expected"),
    [
        ("POST .*/tables/", 1, {"commit": ("failed", "the right to update the table")}),
        ("GET .*/tables/", 1, {"load table": ("failed", "the right to load the table")}),
        (
            "GET .*/tables$",
            0,
            {"list tables": ("limited", "the right to list namespaces and tables")},
        ),
    ],
)
def test_doctor_names_what_the_catalog_denies(
    rest_table, rest_uri, s3_port, monkeypatch, capsys, denied, code, expected
):
    error = {"error": {"message": "Not allowed", "type": "ForbiddenException", "code": 403}}

    def rule(request):
        is_denied = re.match(denied, f"{request.method} {request.path.partition('?')[0]}")
        return Answer(403, json.dumps(error).encode()) if is_denied else request.forward()

    with proxy(rest_uri, rule) as catalog:
        properties = {"uri": catalog.uri, **s3_properties(s3_port)}
        assert doctor(monkeypatch, capsys, properties, rest_table.name) == (code, expected)
