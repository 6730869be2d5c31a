"""When credentials are replaced, and when they are not."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets import CompactionError, compact, storage
from compaction_assets.iceberg.catalog.credentials import lasting_io
from compaction_assets.storage import RenewingFileIO, renewal
from compaction_assets_tests.kit.faults import FaultyFileIO
from compaction_assets_tests.storage.errors import DENIED, EXPIRED, failing_at_first


class Vending:
    """Makes a real catalog give each load a token of its own. Only the newest works."""

    def __init__(self, catalog, monkeypatch) -> None:
        self.tokens, self.newest, load = count(), None, catalog.load_table

        def load_with_a_token(identifier):
            table, token = load(identifier), str(next(self.tokens))
            table.io, self.newest = FaultyFileIO(lambda *_: self._check(token)), token
            table.io.properties = {"s3.session-token": token}
            return table

        monkeypatch.setattr(catalog, "load_table", load_with_a_token)

    def _check(self, token: str) -> None:
        if token != self.newest:
            raise OSError(EXPIRED)


def test_a_compaction_outlives_its_tokens(lake, monkeypatch):
    table = lake.fragmented()
    ids = lake.ids(table)
    Vending(lake.catalog, monkeypatch)
    assert compact(lake.load(table)).files_after == 1
    assert lake.ids(table) == ids


@pytest.mark.parametrize(("text", "fetches"), [(DENIED, 2), (EXPIRED, storage.ATTEMPTS)])
def test_new_credentials_that_are_refused_too_are_not_fetched_for_ever(text, fetches, tmp_path):
    made = []

    def fetch():
        made.append(FaultyFileIO(failing_at_first(99, "open", text=text)))
        return made[-1]

    with pytest.raises(CompactionError, match="Cannot read"):
        storage.read_bytes(RenewingFileIO(fetch(), fetch), f"{tmp_path}/file")
    assert len(made) == 1 + fetches


@pytest.mark.parametrize(
    "name",
    [
        "s3.session-token-expires-at-ms",
        "gcs.oauth2.token-expires-at",
        "adls.sas-token-expires-at-ms.account.dfs.core.windows.net",
    ],
)
def test_an_announced_end_is_met_at_half_time(name, monkeypatch):
    now = time.time()
    old, new = PyArrowFileIO({name: str(int(now + 3600) * 1000)}), PyArrowFileIO()
    io = RenewingFileIO(old, lambda: new)
    for seconds, expected in [(1700, old), (1900, new)]:
        monkeypatch.setattr(renewal.time, "time", lambda seconds=seconds: now + seconds)
        assert io.current is expected


def test_threads_neither_queue_behind_a_slow_renewal_nor_repeat_one_that_failed(monkeypatch):
    asked, answer, fetches = threading.Event(), threading.Event(), count()

    def fetch():
        next(fetches)
        asked.set()
        answer.wait(30)

    monkeypatch.setattr(renewal, "_LEAST_PAUSE_SECONDS", 0)
    io = RenewingFileIO(old := PyArrowFileIO({"s3.session-token-expires-at-ms": "1"}), fetch)
    with ThreadPoolExecutor(9) as pool:
        renewals = [pool.submit(io.renew, old) for _ in range(8)]
        asked.wait(30)
        assert pool.submit(lambda: io.current).result(10) is old
        time.sleep(0.2)
        answer.set()
    assert not any(renewed.result() for renewed in renewals)
    assert next(fetches) < 8


def test_the_users_own_keys_are_never_swapped_for_the_catalogs(lake):
    table = lake.create()
    assert lasting_io(table) is table.io
    table.io = PyArrowFileIO({"s3.access-key-id": "read-only"})
    assert not lasting_io(table).renew(table.io)


def test_another_table_of_the_same_name_lends_no_credentials(lake, monkeypatch):
    name = lake.create().name()
    Vending(lake.catalog, monkeypatch)
    io = lasting_io(lake.catalog.load_table(name))
    assert io.renew(io.current)
    lake.catalog.drop_table(name)
    lake.create()
    assert not io.renew(io.current)
