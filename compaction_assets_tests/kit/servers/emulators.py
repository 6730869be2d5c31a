"""Run empty, disposable emulators of GCS and of Azure's blob storage on loopback."""

import base64
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from pyarrow import fs

from compaction_assets_tests.kit import CACHE, SetupError
from compaction_assets_tests.kit.environments import run_installer
from compaction_assets_tests.kit.servers.ports import free_port

BUCKET = "lake"
ACCOUNT, ACCOUNT_KEY = "account", base64.b64encode(b"dummy").decode()
# gcsfs would otherwise ask Google about the token, the machine and the bucket's kind.
GCSFS_OFFLINE = {
    "FETCH_RAW_TOKEN_EXPIRY": "false",
    "GCSFS_NO_TELEMETRY": "1",
    "NO_GCE_CHECK": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
}
_START_SECONDS = 90


def gcs_properties(port: int, token: str = "dummy") -> dict[str, str]:
    return {
        "gcs.service.host": f"http://127.0.0.1:{port}",
        "gcs.project-id": "test",
        "gcs.default-bucket-location": "us-east1",
        "gcs.oauth2.token": token,
        "gcs.oauth2.token-expires-at": str(int(time.time() + 86_400) * 1000),
    }


def azure_properties(port: int, sas_token: str | None = None) -> dict[str, str]:
    """adlfs takes an address without TLS only in a connection string, which pyarrow ignores."""
    host = f"127.0.0.1:{port}"
    secret = f"SharedAccessSignature={sas_token}" if sas_token else f"AccountKey={ACCOUNT_KEY}"
    return {
        "adls.connection-string": (
            f"AccountName={ACCOUNT};{secret};BlobEndpoint=http://{host}/{ACCOUNT}"
        ),
        "adls.account-name": ACCOUNT,
        "adls.blob-storage-authority": host,
        "adls.dfs-storage-authority": host,
        "adls.blob-storage-scheme": "http",
        "adls.dfs-storage-scheme": "http",
    } | ({"adls.sas-token": f"?{sas_token}"} if sas_token else {"adls.account-key": ACCOUNT_KEY})


def filesystem_of(scheme: str, properties: dict[str, str]) -> fs.FileSystem:
    from pyiceberg.io.pyarrow import PyArrowFileIO

    return PyArrowFileIO(properties).fs_by_scheme(scheme, None)


@contextmanager
def gcs_server() -> Iterator[int]:
    """Yield the port of PyPI's gcp-storage-emulator, which has `BUCKET`."""
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1"]
    command += [f"--default-bucket={BUCKET}", "--no-store-on-disk", "--quiet"]
    with _serving("gcp-storage-emulator", lambda port: [*command, f"--port={port}"]) as port:
        yield port


@contextmanager
def azure_server() -> Iterator[int]:
    """Yield the port of Azurite, which has the container `BUCKET`."""
    command = ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{ACCOUNT_KEY}", str(_install_azurite())]
    command += ["--blobHost", "127.0.0.1", "--disableTelemetry", "--inMemoryPersistence"]
    command += ["--silent", "--skipApiVersionCheck"]
    with _serving("Azurite", lambda port: [*command, "--blobPort", str(port)]) as port:
        filesystem_of("abfs", azure_properties(port)).create_dir(BUCKET)
        yield port


def _install_azurite() -> Path:
    folder = CACHE / "peers" / "azurite"
    program = folder / "node_modules" / ".bin" / "azurite-blob"
    if not program.exists():
        if not shutil.which("npm"):
            raise SetupError("Azurite needs Node.js and npm. On Debian: apt-get install npm")
        options = "--prefix", folder, "--no-audit", "--no-fund", "--ignore-scripts"
        run_installer("Azurite", "npm", "install", *options, "azurite@3.35.0")
    return program


@contextmanager
def _serving(name: str, command: Callable[[int], list[str]]) -> Iterator[int]:
    port = free_port()
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command(port), stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SetupError(f"{name} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
