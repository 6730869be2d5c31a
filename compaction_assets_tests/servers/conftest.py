import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets_tests.kit.servers.ports import free_port
from compaction_assets_tests.kit.servers.rest_catalog import java_rest_catalog
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties, seaweedfs
from compaction_assets_tests.servers.s3_tables import FILE_IOS, Mirror, S3Table


@pytest.fixture(scope="session")
def seaweedfs_ports():
    with seaweedfs() as ports:
        yield ports


@pytest.fixture(scope="session")
def s3_port(seaweedfs_ports):
    """An S3 server of our own on loopback. The kit's `s3_server` has its bucket and keys."""
    return seaweedfs_ports["s3.port"]


@pytest.fixture(scope="session")
def rest_uri(s3_port, tmp_path_factory):
    """Iceberg Java's REST catalog, with its warehouse on the S3 server. It vends no keys."""
    catalog_file = tmp_path_factory.mktemp("rest") / "catalog.db"
    with java_rest_catalog(catalog_file, f"s3://{BUCKET}/rest", s3_properties(s3_port)) as uri:
        yield uri


@pytest.fixture(scope="session")
def postgres_uri():
    """A PostgreSQL server of our own on loopback, which is removed afterwards."""
    if not shutil.which("pg_config"):
        pytest.fail("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    # It refuses to run as root, and another user could not reach pytest's own folders.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", folder, *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
        port = free_port()
        options = f"-c listen_addresses=127.0.0.1 -c unix_socket_directories= -p {port}"
        run("pg_ctl", "--wait", "--log=server.log", "-o", options, "start")
        try:
            yield f"postgresql+psycopg2://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "--wait", "--mode=fast", "stop")


@pytest.fixture(params=FILE_IOS)
def file_io(request):
    """The property that picks each of pyiceberg's FileIOs in turn."""
    return {"py-io-impl": FILE_IOS[request.param]}


@pytest.fixture
def mirror(s3_port, tmp_path, monkeypatch):
    return Mirror(tmp_path / "mirror", s3_port, monkeypatch)


@pytest.fixture
def rest_table(rest_uri, s3_port, mirror):
    """An empty table in Iceberg Java's catalog."""
    return S3Table(load_catalog("rest", uri=rest_uri, **s3_properties(s3_port)), mirror)


@pytest.fixture
def no_sdk_retries(monkeypatch):
    """Every fault reaches the product, which hardly waits. Returns properties for the catalog."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr("compaction_assets.storage.retries.FIRST_WAIT_SECONDS", 0.001)
    return {"s3.retry-strategy-impl": "compaction_assets_tests.servers.s3_faults.NoRetries"}


@pytest.fixture
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "--headless", "--no-sandbox", "--disable-background-networking"
    for flag in (*flags, "--window-size=1400,1000"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Given a driver, Selenium downloads none.
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as chromium:
        yield chromium
