"""A catalog that is silent, busy or garbled."""

import json
import threading
import traceback

import pytest
from pyiceberg.catalog.rest import TableResponse
from pyiceberg.exceptions import CommitFailedException, ServiceUnavailableError

from compaction_assets import CommitOutcomeUnknownError, CompactionError, compact, prepare
from compaction_assets.iceberg.catalog.catalogs import load_table, open_catalog
from compaction_assets.iceberg.catalog.timeouts import PROPERTY
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO
from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.storage.errors import SLOW_DOWN, failing_at_first

NO_STATUS_CHECKS = {"commit.status-check.num-retries": "0"}


@pytest.fixture
def remote(lake):
    """The catalog's properties, which no longer give SQLite away."""
    lake.catalog.properties["uri"] = "postgresql://elsewhere"
    return lake.catalog.properties


def test_the_manuals_settings_count_even_if_made_after_pyiceberg_was_imported(
    lake, tmp_path, monkeypatch
):
    (tmp_path / ".pyiceberg.yaml").write_text(
        example("docs/guides/connect-catalogs-and-s3.md", "yaml", PROPERTY)
    )
    monkeypatch.setenv("PYICEBERG_HOME", str(tmp_path))
    monkeypatch.setenv("PYICEBERG_CATALOG__PROD__URI", lake.properties["uri"])
    assert open_catalog("prod").properties[PROPERTY] == "120"
    assert open_catalog("prod", {PROPERTY: "5"}).properties[PROPERTY] == "5"


def test_a_silent_load_times_out(lake, remote, monkeypatch):
    remote[PROPERTY], ended = "0.05", threading.Event()
    monkeypatch.setattr(lake.catalog, "load_table", lambda _: ended.wait(30))
    with pytest.raises(CompactionError, match=rf"no answer within 0.05 s \({PROPERTY}\)"):
        load_table(lake.catalog, "db.events")
    ended.set()


@pytest.mark.parametrize("given", ["0", "-1", "soon", "nan", "", None])
def test_a_bad_timeout_is_named(given, lake, remote):
    remote[PROPERTY] = given
    with pytest.raises(CompactionError, match=f"{PROPERTY} cannot be"):
        load_table(lake.catalog, "db.events")


@pytest.mark.parametrize("given", ["99999999999", "inf"])
def test_a_timeout_can_be_endless(given, lake, remote):
    table = lake.create()
    remote[PROPERTY] = given
    assert load_table(lake.catalog, table.name()).metadata == table.metadata


def test_a_commit_that_lands_after_its_timeout_keeps_its_files(lake, remote):
    table = lake.fragmented(properties=NO_STATUS_CHECKS)
    ids = lake.ids(table)
    go_on, landed = threading.Event(), threading.Event()

    def hurry(verb, location):
        # The list is written last, so only the commit itself meets the short limit.
        if verb == "close" and "/snap-" in location:
            remote[PROPERTY] = "0.5"

    def hang(_):
        remote.pop(PROPERTY, None)
        go_on.wait(30)

    catalog = FaultyCatalog.on(table, before=hang, after=lambda _: landed.set())
    FaultyFileIO.on(table, hurry)
    staged = prepare(table)
    with pytest.raises(CommitOutcomeUnknownError, match="no answer"):
        staged.commit()
    staged.discard()
    go_on.set()

    assert landed.wait(30)
    assert (catalog.attempts, len(lake.files(table)), lake.ids(table)) == (1, 1, ids)


def test_a_busy_catalog_is_read_again_but_not_sent_a_commit_again(lake, monkeypatch):
    table = lake.fragmented(properties=NO_STATUS_CHECKS)
    load, answers = lake.catalog.load_table, [ServiceUnavailableError(), OSError(SLOW_DOWN)]

    def busy_at_first(name):
        if answers:
            raise answers.pop()
        return load(name)

    def reset(_):
        raise ConnectionResetError

    monkeypatch.setattr(lake.catalog, "load_table", busy_at_first)
    catalog = FaultyCatalog.on(table, before=reset)
    with pytest.raises(CommitOutcomeUnknownError):
        compact(table)
    assert catalog.attempts == 1


def test_a_commit_is_made_again_if_the_catalog_could_not_write_its_file(lake, monkeypatch):
    table = lake.fragmented(properties=NO_STATUS_CHECKS)
    ids, io = lake.ids(table), FaultyFileIO(failing_at_first(2, "create", ".metadata.json"))
    monkeypatch.setattr("pyiceberg.catalog.load_file_io", lambda *_, **__: io)
    assert compact(table).files_after == 1
    assert (len(io.creates), lake.ids(table)) == (3, ids)


def test_a_table_that_took_the_name_does_not_cost_the_old_one_its_metadata(lake, monkeypatch):
    table, write = lake.fragmented(), lake.catalog._write_metadata
    written = []

    def write_and_lose_the_name(metadata, io, metadata_path):
        monkeypatch.undo()
        write(metadata, io, metadata_path)
        written.append(metadata_path)
        lake.catalog.rename_table(table.name(), "db.old")
        lake.append_events(lake.fragmented())
        raise CommitFailedException("it may have landed all the same")

    monkeypatch.setattr(lake.catalog, "_write_metadata", write_and_lose_the_name)
    with pytest.raises(CompactionError, match="dropped or replaced"):
        compact(table)
    assert written[0] in lake.on_disk()


def test_an_answer_that_cannot_be_read_is_not_quoted(lake, monkeypatch):
    secret = "hush-hush"
    answer = json.dumps({"config": {"s3.secret-access-key": secret}})
    monkeypatch.setattr(
        lake.catalog, "load_table", lambda _: TableResponse.model_validate_json(answer)
    )
    with pytest.raises(CompactionError, match="metadata Field required") as raised:
        load_table(lake.catalog, "db.events")
    assert secret not in "".join(traceback.format_exception(raised.value))
