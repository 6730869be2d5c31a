"""Tables on emulators of GCS and Azure, through both of pyiceberg's FileIOs."""

import gc
import logging
import multiprocessing
import socket
import time
import traceback
import uuid
from datetime import timedelta
from functools import partialmethod
from urllib.parse import unquote

import pytest
from pyarrow import fs
from pyiceberg.catalog import load_catalog
from pyiceberg.io import load_file_io

from compaction_assets import CompactionError, Policy, compact, maintain, storage
from compaction_assets.storage import faults, retries
from compaction_assets_tests.kit import locations
from compaction_assets_tests.kit.servers import emulators
from compaction_assets_tests.servers.clouds import (
    CLOUDS,
    ERRORS,
    WITH_ACCOUNT,
    CloudMirror,
    new_token,
)
from compaction_assets_tests.servers.distant_proxy import Gate, distant_proxy
from compaction_assets_tests.servers.s3_tables import EVERYTHING, S3Table

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module", autouse=True)
def offline():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in emulators.GCSFS_OFFLINE.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def gcs_port():
    with emulators.gcs_server() as port:
        yield port


@pytest.fixture(scope="module")
def azure_port():
    with emulators.azure_server() as port:
        yield port


@pytest.fixture(params=CLOUDS)
def cloud(request):
    return CLOUDS[request.param]


@pytest.fixture
def port(cloud, request):
    return request.getfixturevalue(f"{cloud.name}_port")


@pytest.fixture
def front(port, process):
    with distant_proxy(process, port) as server:
        yield server


@pytest.fixture(scope="module")
def process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield pool


@pytest.fixture
def hasty(monkeypatch, offline, front):
    """No client waits between its attempts."""

    def gcs(make=fs.GcsFileSystem, **options):
        # On a busy machine this can run out before the first attempt, which is a passing fault
        # of its own. So it is only for clients that are made while the gate gives such faults.
        if options["endpoint_override"].endswith(f":{front.port}"):
            gate = front.gate
            if gate.times and not (gate.answer and gate.answer.status in (401, 403)):
                options["retry_time_limit"] = timedelta(milliseconds=1)
        return make(**options)

    monkeypatch.setattr(fs, "GcsFileSystem", gcs)
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)
    policy = "azure.storage.blob._shared.policies_async.ExponentialRetry"
    monkeypatch.setattr(f"{policy}.get_backoff_time", lambda *_: 0)
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def mirror(cloud, port, tmp_path, monkeypatch):
    return CloudMirror(cloud, tmp_path / "mirror", port, monkeypatch)


@pytest.fixture
def folder(cloud):
    return f"{cloud.root}/w/{uuid.uuid4().hex}"


@pytest.fixture
def catalog(cloud, folder, tmp_path):
    uri = f"sqlite:///{tmp_path}/catalog.db"
    return lambda port: load_catalog("sql", uri=uri, warehouse=folder, **cloud.properties(port))


@pytest.fixture
def rival(catalog, port, mirror):
    return S3Table(catalog(port), mirror)


def test_a_table_is_compacted_and_maintained(rival, catalog, port):
    rival.grow().delete_multiples_of(7)
    rival.upsert(3)
    orphan = rival.drop_an_orphan()
    table = catalog(port).load_table(rival.name)

    assert compact(table).files_after == 1
    assert rival.strays() == {orphan}

    time.sleep(1)  # Azure rounds a file's time to the second.
    report = maintain(table, **EVERYTHING)
    assert report.expiry.files
    assert report.orphans.files == (orphan,)
    assert rival.strays() == set()


def test_an_output_is_uploaded_in_parts(rival, catalog, front, monkeypatch):
    from adlfs import AzureBlobFileSystem

    in_small_blocks = partialmethod(AzureBlobFileSystem.__init__, blocksize=2**22)
    monkeypatch.setattr(AzureBlobFileSystem, "__init__", in_small_blocks)
    rival.grow(files=2, rows=400, row_bytes=15_000).delete_multiples_of(70)
    table = catalog(front.port).load_table(rival.name)
    assert compact(table, Policy(rewrite_all=True)).files_after == 1
    assert front.gate.parts > 1
    assert rival.strays() == set()


def test_a_listing_has_the_right_names_sizes_and_times(cloud, port, folder, mirror):
    io, began = load_file_io(cloud.properties(port)), time.time()
    names = {"a", "in/b", "city=S%C3%A3o+Paulo/c", "city=São Paulo/d"}
    for name in names:
        mirror.put(f"{folder}/{name}", b"123")
    mirror.put(f"{folder}2/a", b"1")
    mirror.put(f"{folder}.txt", b"1")

    files = storage.list_files(io, folder, recursive=True)
    assert {file.location for file in files} == {f"{folder}/{name}" for name in names}
    assert {file.size_bytes for file in files} == {3}
    assert all(began - 1 <= file.modified_at <= time.time() for file in files)
    assert [file.location for file in storage.list_files(io, folder)] == [f"{folder}/a"]
    for recursive in (False, True):
        assert storage.list_files(io, f"{folder}/absent", recursive=recursive) == []

    mirror.put(f"{folder}/late", b"1")
    assert storage.size_of(io, f"{folder}/late") == 1
    assert len(storage.list_files(io, folder)) == 2
    for name in [*names, "late", "absent"]:
        assert storage.size_of(io, f"{folder}/{name}") == {"late": 1, "absent": None}.get(name, 3)
        storage.delete(io, f"{folder}/{name}")
    assert mirror.stored(folder) == set()


@pytest.mark.parametrize("fault", ERRORS["gcs"])
def test_each_error_is_known_for_what_it_is(
    fault, cloud, front, folder, mirror, hasty, monkeypatch
):
    """And none passes for an absence, an empty folder or a success."""
    monkeypatch.setattr(retries.outlasting, "__defaults__", (1,))
    mirror.put(location := f"{folder}/a", b"1")
    io = load_file_io(cloud.properties(front.port))
    front.gate = Gate(ERRORS[cloud.name][fault], times=10**6)
    calls = [
        lambda: storage.size_of(io, location),
        lambda: storage.read_bytes(io, location),
        lambda: storage.write_bytes(io, location, b"2"),
        lambda: storage.list_files(io, folder),
        lambda: storage.list_files(io, folder, recursive=True),
        lambda: storage.delete(io, location),
    ]
    # Each of these takes that client seconds to give up on.
    is_slow = (cloud.name, cloud.file_io, fault) == ("azure", "pyarrow", "dropped")
    wrong = {}
    for number, call in enumerate(calls[:1] if is_slow else calls):
        try:
            wrong[number] = call()
        except storage.StorageError as error:
            found = faults.is_passing(error), faults.is_expiry(error), faults.is_denial(error)
            is_refusal = fault in ("expired", "denied")
            if found != (not is_refusal, fault == "expired", is_refusal):
                wrong[number] = found, repr(error.__cause__)
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_a_compaction_outlasts_throttling(cloud, rival, catalog, front, hasty, caplog):
    table = catalog(front.port).load_table(rival.grow().name)
    caplog.set_level(logging.INFO, "compaction_assets.storage")
    # More than the clients' own attempts.
    front.gate = Gate(ERRORS[cloud.name]["throttled"], times=5, method="PUT POST", at=".parquet")
    assert compact(table).files_after == 1
    assert "Trying again" in caplog.text
    assert rival.strays() == set()


@pytest.mark.parametrize("cloud", ["gcs-pyarrow"], indirect=True)
@pytest.mark.parametrize("ending", [".metadata.json", ".avro", ".parquet"])
def test_a_download_that_fails_after_its_file_was_found(ending, rival, catalog, front, hasty):
    table = catalog(front.port).load_table(rival.grow().name)
    front.gate = Gate(ERRORS["gcs"]["throttled"], times=2, at=f"{ending}.*alt=media")
    assert compact(table).files_after == 1
    assert (front.gate.times, rival.strays()) == (0, set())


@pytest.mark.parametrize("cloud", ["azure-pyarrow"], indirect=True)
@pytest.mark.parametrize(("length", "status"), [(0, b"503"), (1, b"100")])
def test_the_proxy_asks_for_a_body_only_if_there_is_one(length, status, front):
    front.gate = Gate(ERRORS["azure"]["throttled"], times=1)
    with socket.create_connection(("127.0.0.1", front.port)) as client:
        client.sendall(b"PUT /a HTTP/1.1\r\nExpect: 100-continue\r\n")
        client.sendall(b"Content-Length: %d\r\n\r\n" % length)
        assert client.recv(100).split()[1] == status


def test_vended_tokens_are_renewed(cloud, rival, catalog, front, hasty, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "compaction_assets")
    vendor, tokens = catalog(front.port), []
    load = vendor.load_table

    def load_with_a_token(name):
        table = load(name)
        tokens.append(new_token(cloud))
        table.io = load_file_io(cloud.properties(front.port, tokens[-1]))
        return table

    monkeypatch.setattr(vendor, "load_table", load_with_a_token)
    table = vendor.load_table(rival.grow().name)
    front.gate = Gate(ERRORS[cloud.name]["expired"], times=1, at=".parquet", is_final=True)
    assert compact(table).files_after == 1
    assert front.gate.spent
    assert rival.strays() == set()

    table = vendor.load_table(rival.grow().name)
    front.gate = Gate(ERRORS[cloud.name]["expired"], times=10**6, at=".avro")
    with pytest.raises(CompactionError, match="credentials may have expired") as raised:
        compact(table)
    said = unquote("".join(traceback.format_exception(raised.value)) + caplog.text)
    assert not [token for token in tokens if unquote(token).rpartition("sig=")[2] in said]


@pytest.mark.parametrize(
    ("cloud", "scheme", "remedy"),
    [
        ("azure-pyarrow", "abfss", "py-io-impl=pyiceberg.io.fsspec.FsspecFileIO"),
        ("azure-pyarrow", "wasbs", "Move the table to abfss"),
        ("azure-fsspec", "wasbs", "Move the table to abfss"),
    ],
    indirect=["cloud"],
)
def test_locations_that_pyiceberg_cannot_reach(rival, scheme, remedy):
    table, location = rival.table, f"{scheme}://{WITH_ACCOUNT}/t"
    with pytest.raises((OSError, ValueError)):
        table.io.new_output(f"{location}/a").create(overwrite=True).close()
    table.metadata = table.metadata.model_copy(update={"location": location})
    with pytest.raises(CompactionError, match=remedy):
        compact(table)


def test_a_live_file_under_another_spelling_is_no_orphan(cloud, rival, catalog, port, monkeypatch):
    alias = {"gs:": "gcs:", "abfss:": "abfs:"}[scheme := cloud.root.partition("/")[0]]
    new_location = locations.new_location

    def respelled(metadata, *rest):
        location = metadata.location.replace(scheme, alias).replace(WITH_ACCOUNT, "lake")
        return new_location(metadata.model_copy(update={"location": location}), *rest)

    monkeypatch.setattr(locations, "new_location", respelled)
    orphan = rival.grow(files=2).drop_an_orphan()
    before = rival.mirror.stored(rival.location)
    time.sleep(1)
    table = catalog(port).load_table(rival.name)
    maintain(table, orphans_older_than="0s", allow_recent_orphans=True)
    assert before - rival.mirror.stored(rival.location) == {orphan}


@pytest.mark.parametrize("cloud", ["gcs-fsspec"], indirect=True)
def test_a_client_goes_with_its_token(cloud, port, folder):
    from gcsfs import GCSFileSystem

    io = load_file_io(cloud.properties(port, token := new_token(cloud)))
    assert storage.list_files(storage.RenewingFileIO(io, lambda: None), folder) == []
    del io
    gc.collect()
    assert token not in [kept.storage_options["token"] for kept in GCSFileSystem._cache.values()]
