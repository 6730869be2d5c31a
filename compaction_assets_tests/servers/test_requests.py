"""What is asked of S3, as a proxy sees it: how little, and that the reports count it right."""

from collections import Counter
from dataclasses import asdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets import CompactionError, Directory, Policy, compact, maintain, storage
from compaction_assets_tests.kit.servers.fault_proxy import Answer, proxy
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties
from compaction_assets_tests.servers.s3_faults import s3_error
from compaction_assets_tests.servers.s3_tables import EVERYTHING

pytestmark = pytest.mark.servers

_KEYS = "s3.access-key-id", "s3.secret-access-key", "s3.region"


class Watched:
    def __init__(self, s3) -> None:
        self.properties, self.seen = s3_properties(s3.port), []
        s3.rule = self._note
        self.refuses = lambda request: None

    def _note(self, request):
        path, _, query = request.path.partition("?")
        kind = {"POST": "delete" if query.startswith("delete") else "put"}.get(request.method)
        is_listing = "list-type" in query
        self.seen.append(("list" if is_listing else kind or request.method.lower(), path))
        return self.refuses(request) or request.forward()

    @property
    def counts(self) -> dict[str, int]:
        return Counter(kind for kind, _ in self.seen)


@pytest.fixture
def s3(s3_port):
    with proxy(s3_port) as server:
        yield Watched(server)


@pytest.fixture
def load(rest_table, rest_uri, s3):
    def loaded(**properties):
        return load_catalog("rest", uri=rest_uri, **s3.properties | properties).load_table(
            rest_table.name
        )

    return loaded


def counted(report) -> dict[str, int]:
    return {kind: count for kind, count in asdict(report.requests).items() if count}


def test_each_small_file_is_asked_for_once_and_no_folder_marker_is_put(
    rest_table, load, s3, file_io
):
    inputs = [file.location for file in rest_table.grow(files=20).live_files]
    inputs += (
        each.manifest_path
        for each in rest_table.table.current_snapshot().manifests(rest_table.table.io)
    )

    report = compact(load(**file_io))

    asked = Counter(path for _, path in s3.seen)
    assert {asked[location.removeprefix("s3:/")] for location in inputs} == {1}
    assert not [path for kind, path in s3.seen if kind == "put" and path.endswith("/")]
    assert not rest_table.strays()
    if "pyarrow" in file_io["py-io-impl"]:
        assert counted(report) == s3.counts
    assert report.requests.get == s3.counts["get"]


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_endpoint_in_the_settings_beats_one_in_a_variable(
    rest_table, load, s3_port, monkeypatch, variable
):
    rest_table.grow()
    with proxy(s3_port) as server:
        other = Watched(server)
        monkeypatch.setenv(variable, server.uri)

        assert compact(load()).files_after == 1

    assert other.seen == []


def test_expiry_deletes_in_batches_and_counts_its_requests(rest_table, load, s3, file_io):
    rest_table.grow(files=40).drop_an_orphan()
    compact(rest_table.table)

    report = maintain(load(**file_io), expire_older_than="0s")

    assert report.files_freed > 40
    assert report.requests.delete == s3.counts["delete"] <= 4
    assert len(rest_table.strays()) == 1


def test_store_that_has_no_batches_gets_single_deletes(rest_table, load, s3, file_io):
    compact(rest_table.grow().table)
    unknown = s3_error(501, "NotImplemented", "Not implemented")
    s3.refuses = lambda request: request.method == "POST" and "delete" in request.path and unknown

    maintain(load(**file_io), **EVERYTHING)

    assert not rest_table.strays()


def test_key_that_a_batch_leaves_out_is_an_error(rest_table, load, s3, file_io):
    kept = rest_table.grow().live_files[0].location
    compact(rest_table.table)
    key = kept.split("/", 3)[3]
    cause = "<Code>AccessDenied</Code><Message>No</Message>"
    error = f"<DeleteResult><Error><Key>{key}</Key>{cause}</Error></DeleteResult>"

    def refuse(request):
        if request.method == "POST" and key.encode() in request.body:
            return Answer(200, error.encode())
        return (
            request.method == "DELETE"
            and key in request.path
            and s3_error(403, "AccessDenied", "No")
        )

    s3.refuses = refuse
    with pytest.raises(CompactionError, match=f"Cannot delete {kept}"):
        maintain(load(**file_io), expire_older_than="0s")


@pytest.mark.parametrize("name", ["a b+c", "50%25", "a%2Fb", "ü&<>'\"", " x ", "~{x}^", "a//b"])
def test_awkward_key_is_read_and_deleted_as_the_file_io_would(rest_table, load, file_io, name):
    io, folder = load(**file_io).io, f"{rest_table.location}/data"
    if "//" in name:
        with pytest.raises(CompactionError):
            storage.read_bytes(io, f"{folder}/{name}")
        return
    bystanders = {f"{folder}/{each}" for each in ("a b c", "50%", "a/b", "x", "first")}
    doomed = [f"{folder}/{name}", f"{folder}/{name}.2"]
    for location in (*bystanders, *doomed):
        rest_table.mirror.put(location, location.encode())

    assert storage.read_bytes(io, f"{folder}/first")
    assert [storage.read_bytes(io, each).decode() for each in doomed] == doomed
    storage.delete_all(io, doomed)

    assert rest_table.mirror.stored(folder) == bystanders


def test_large_output_goes_up_in_parts_while_it_is_made(rest_table, load, s3):
    table = rest_table.grow(files=6, rows=40, row_bytes=100_000).table
    table.transaction().set_properties({"write.parquet.row-group-limit": "40"}).commit_transaction()

    report = compact(load(), Policy(copy_pages=False))

    assert report.bytes_after > 20 * 2**20
    assert counted(report) == s3.counts
    assert not rest_table.strays()


def test_folder_is_reached_as_one_identity_by_all_its_clients(s3, mirror, tmp_path):
    folder = f"s3://{BUCKET}/{tmp_path.name}"
    for number in range(3):
        buffer = pa.BufferOutputStream()
        pq.write_table(pa.table({"id": [number]}), buffer)
        mirror.put(f"{folder}/day=1/{number}.parquet", buffer.getvalue().to_pybytes())
    shared = {name.replace("s3.", "client."): s3.properties[name] for name in _KEYS}

    report = compact(Directory(folder, shared | {"s3.endpoint": s3.properties["s3.endpoint"]}))

    assert (report.files_after, len(mirror.stored(f"{folder}/day=1"))) == (1, 1)
    assert report.requests.total == pytest.approx(len(s3.seen), abs=3)
