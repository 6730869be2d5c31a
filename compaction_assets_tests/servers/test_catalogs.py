"""Compact and maintain on S3, in each kind of catalog and through both of pyiceberg's FileIOs."""

import json
import time

import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets import CompactionError, Policy, compact, maintain, prepare
from compaction_assets_tests.kit.servers.fault_proxy import Answer, proxy
from compaction_assets_tests.kit.servers.s3_server import BUCKET, open_table_bucket, s3_properties
from compaction_assets_tests.servers.s3_faults import operation
from compaction_assets_tests.servers.s3_tables import EVERYTHING, S3Table

pytestmark = pytest.mark.servers


@pytest.fixture
def rest(rest_uri):
    return {"uri": rest_uri}


@pytest.fixture
def sql(postgres_uri):
    return {"uri": postgres_uri, "warehouse": f"s3://{BUCKET}/sql"}


@pytest.fixture(scope="module")
def glue():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield {
        "type": "glue",
        "warehouse": f"s3://{BUCKET}/glue",
        "glue.endpoint": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "glue.region": "us-east-1",
        "glue.access-key-id": "moto",
        "glue.secret-access-key": "moto",
    }
    server.stop()


@pytest.fixture(scope="module")
def table_bucket(seaweedfs_ports):
    return open_table_bucket(seaweedfs_ports)


@pytest.mark.parametrize("kind", ["rest", "sql", "glue"])
def test_an_upsert_table_is_compacted_beside_a_rival_and_maintained(
    kind, file_io, s3_port, mirror, request
):
    properties = request.getfixturevalue(kind) | s3_properties(s3_port)
    rival = S3Table(load_catalog(kind, **properties), mirror).grow()
    rival.delete_multiples_of(7)
    rival.upsert(3)
    table = load_catalog(kind, **properties, **file_io).load_table(rival.name)
    assert file_io["py-io-impl"].endswith(f".{type(table.io).__name__}")
    orphan, inputs = rival.drop_an_orphan(), {file.location for file in rival.live_files}

    staged = prepare(table)
    rival.grow(files=1).delete_multiples_of(5)
    report = staged.commit()

    assert (report.work.files_removed, report.work.files_added) == (6, 1)
    assert rival.strays() == {orphan}
    assert maintain(table, remove_orphans=True).orphans.files == ()
    time.sleep(1)  # S3 rounds a file's time to the second.
    done = maintain(table, **EVERYTHING)
    assert inputs <= set(done.expiry.files)
    assert done.orphans.files == (orphan,)
    assert rival.strays() == set()


def test_a_large_output_goes_up_in_parts(rest_table, rest_uri, s3_port, file_io, monkeypatch):
    # Its default of 50 MB would only make this slower.
    monkeypatch.setattr("s3fs.S3FileSystem.default_block_size", 5 * 2**20)
    rest_table.grow(files=6, rows=200, row_bytes=10_000)
    seen = []

    def note(request):
        seen.extend([operation(request)] if ".parquet" in request.path else [])
        return request.forward()

    with proxy(s3_port, note) as s3:
        catalog = load_catalog("rest", uri=rest_uri, **s3_properties(s3.port), **file_io)
        report = compact(catalog.load_table(rest_table.name))

    assert report.files_after == 1
    assert seen.count("upload part") > seen.count("end upload") == 1
    assert rest_table.strays() == set()


def test_glue_refuses_a_commit_over_an_old_version_and_it_is_made_again(glue, s3_port, mirror):
    direct = load_catalog("glue", **glue, **s3_properties(s3_port))
    rival, versions = S3Table(direct, mirror).grow(), []

    def locking(request):
        """moto ignores `VersionId`, so this checks it in Glue's stead."""
        if request.headers["X-Amz-Target"].endswith(".UpdateTable"):
            versions.append(json.loads(request.body)["VersionId"])
            if len(versions) == 1:
                rival.grow(files=1)
            now = direct.glue.get_table(DatabaseName="servers", Name=rival.table.name()[-1])
            if now["Table"]["VersionId"] != versions[-1]:
                return Answer(400, b'{"__type": "ConcurrentModificationException"}')
        return request.forward()

    with proxy(glue["glue.endpoint"], locking) as front:
        properties = glue | s3_properties(s3_port) | {"glue.endpoint": front.uri}
        report = compact(load_catalog("glue", **properties).load_table(rival.name))

    assert report.commit.attempts == len(set(versions)) == 2
    assert rival.strays() == set()


def test_glues_denials_are_a_warning_for_a_neighbour_and_certain_for_a_commit(
    glue, s3_port, mirror
):
    direct = load_catalog("glue", **glue, **s3_properties(s3_port))
    rival, closed = S3Table(direct, mirror).grow(), S3Table(direct, mirror).table.name()[-1]
    orphan = rival.drop_an_orphan()
    time.sleep(1)  # S3 rounds a file's time to the second.

    def deny(request):
        is_update = request.headers["X-Amz-Target"].endswith(".UpdateTable")
        if is_update or json.loads(request.body).get("Name") == closed:
            return Answer(400, b'{"__type": "AccessDeniedException", "Message": "no"}')
        return request.forward()

    with proxy(glue["glue.endpoint"], deny) as front:
        properties = glue | s3_properties(s3_port) | {"glue.endpoint": front.uri}
        table = load_catalog("glue", **properties).load_table(rival.name)
        done = maintain(table, orphans_older_than="0s", allow_recent_orphans=True)
        assert done.orphans.files == (orphan,)
        assert closed in " ".join(done.warnings)
        with pytest.raises(CompactionError, match=r"refused the commit.*AccessDenied"):
            compact(table)

    assert not [path for path in rival.strays() if path.endswith(".metadata.json")]


def test_a_store_that_forbids_foreign_files(table_bucket, file_io, mirror, caplog):
    rival = S3Table(load_catalog("weed", **table_bucket), mirror)
    table = load_catalog("weed", **table_bucket, **file_io).load_table(rival.name)
    with table.update_spec() as spec:
        spec.add_field("id", "truncate[1000]", "thousand")
    rival.grow()
    before = mirror.stored(rival.location)

    prepare(table).discard()
    assert "is staged in memory" in caplog.text
    assert mirror.stored(rival.location) == before

    policy = Policy(staging_location=f"s3://{BUCKET}/staging")
    staged = prepare(table, policy)
    rival.delete_multiples_of(7)
    assert staged.commit().work.files_removed == 5
    assert len(rival.live_files) == 2, "an output, and the deletes that were carried over to it"
    assert maintain(table, policy, **EVERYTHING).expiry.files
    assert rival.strays() == mirror.stored(policy.staging_location) == set()
