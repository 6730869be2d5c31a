"""Run an empty, disposable S3 server on loopback: SeaweedFS, from conda-forge."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from compaction_assets_tests.kit import CACHE, SetupError
from compaction_assets_tests.kit.clients import s3_filesystem
from compaction_assets_tests.kit.environments import run_installer
from compaction_assets_tests.kit.servers.ports import free_port

BUCKET = "lake"
# The name that its REST catalog looks for.
TABLE_BUCKET = "warehouse"
_KEY, _SECRET = "benchmark", "benchmark"
_PORT_FLAGS = [
    f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
] + ["s3.port.iceberg"]
_START_SECONDS = 90


def s3_properties(port: int) -> dict[str, str]:
    """Iceberg's properties for the server, or for a proxy to it, at `port`."""
    return {
        "s3.endpoint": f"http://127.0.0.1:{port}",
        "s3.region": "us-east-1",
        "client.region": "us-east-1",
        "s3.path-style-access": "true",
        "s3.access-key-id": _KEY,
        "s3.secret-access-key": _SECRET,
    }


@contextmanager
def s3_server() -> Iterator[int]:
    """Yield the port of a server that has `BUCKET`."""
    with seaweedfs() as ports:
        yield ports["s3.port"]


def open_table_bucket(ports: dict[str, int]) -> dict[str, str]:
    """Create `TABLE_BUCKET`. Returns the properties of the server's own REST catalog for it."""
    master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
    command = f"s3tables.bucket -create -name {TABLE_BUCKET} -account 000000000000\n"
    subprocess.run([_install(), "shell", master], input=command, text=True, check=True, timeout=60)
    uri = f"http://127.0.0.1:{ports['s3.port.iceberg']}"
    return {"uri": uri, "warehouse": f"s3://{TABLE_BUCKET}/", **s3_properties(ports["s3.port"])}


@contextmanager
def seaweedfs() -> Iterator[dict[str, int]]:
    """Yield its ports, by the names of their flags."""
    weed, ports = _install(), {flag: free_port() for flag in _PORT_FLAGS}
    with TemporaryDirectory() as folder:
        keys = {"accessKey": _KEY, "secretKey": _SECRET}
        admin = {"name": "admin", "credentials": [keys], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [admin]}))
        flags = ports | {
            "dir": folder,
            # Without both, it listens on the machine's outside address.
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
        }
        command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
        log = Path(folder, "log")
        with (
            log.open("w") as output,
            subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server,
        ):
            try:
                _create_bucket(server, ports["s3.port"], log)
                yield ports
            finally:
                # A polite stop takes half a minute, and nothing here is kept.
                server.kill()
                for port in ports.values():
                    for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                        left.unlink()


def _install() -> Path:
    folder = CACHE / "peers" / "seaweedfs"
    weed = folder / "bin" / "weed"
    if weed.exists():
        return weed
    if not shutil.which("micromamba"):
        raise SetupError(f"Put `micromamba` on PATH to fetch SeaweedFS, or copy it to {weed}.")
    options = "--yes", "--prefix", folder, "--override-channels", "--channel", "conda-forge"
    run_installer("SeaweedFS", "micromamba", "create", *options, "seaweedfs=4.18")
    return weed


def _create_bucket(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    filesystem = s3_filesystem(s3_properties(port), allow_bucket_creation=True)
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            filesystem.create_dir(BUCKET)
        except OSError:
            time.sleep(0.2)
        else:
            return
    raise SetupError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
