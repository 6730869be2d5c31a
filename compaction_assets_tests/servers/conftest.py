import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def postgres_uri():
    """A PostgreSQL server of our own on loopback, which is removed afterwards."""
    if not shutil.which("pg_config"):
        pytest.fail("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    # It refuses to run as root, and another user could not reach pytest's own folders.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", folder, *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        options = f"-c listen_addresses=127.0.0.1 -c unix_socket_directories= -p {port}"
        run("pg_ctl", "--wait", "--log=server.log", "-o", options, "start")
        try:
            yield f"postgresql+psycopg2://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "--wait", "--mode=fast", "stop")
