"""Two Celery workers, S3 and Java's REST catalog. The tests share them, each with its own table."""

import time
from contextlib import ExitStack, suppress

import psutil
import pytest
from pyiceberg.catalog.rest import RestCatalog

from compaction_assets_tests.kit.servers.rest_catalog import java_rest_catalog
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties
from compaction_assets_tests.orchestration.site import wait_until
from compaction_assets_tests.servers.celery_cluster import BROKER_PASSWORD, Cluster, new_database
from compaction_assets_tests.servers.shop import APPENDS, DAYS, ShopTable

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def properties(s3_port, tmp_path_factory):
    # Not the session's catalog, where other tests have tables that the guide's `shop.*` matches.
    storage, file = s3_properties(s3_port), tmp_path_factory.mktemp("rest") / "catalog.db"
    with java_rest_catalog(file, f"s3://{BUCKET}/celery", storage) as uri:
        yield {"uri": uri, **storage}


@pytest.fixture(scope="module")
def table_with_assets(properties):
    return ShopTable(RestCatalog("prod", **properties), "events")


@pytest.fixture(scope="module")
def shared_cluster(properties, table_with_assets, postgres_uri, tmp_path_factory):
    instance_uri = new_database(postgres_uri, "celery_instance")
    with ExitStack() as stack:
        # Not `tmp_path`, which is too long for the sockets that Dagster puts in TMPDIR.
        made = Cluster(tmp_path_factory.mktemp("cluster"), stack, instance_uri, properties)
        made.start()
        yield made


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start_missing_workers()
    yield shared_cluster
    for worker in shared_cluster.workers:
        worker.open("rewrite")
        worker.open("commit")


@pytest.fixture
def table(cluster, properties, request):
    """It is newer than the definitions that the daemon and worker `b` have loaded."""
    return ShopTable(RestCatalog("prod", **properties), request.node.name[5:25])


@pytest.mark.long
def test_materialize_compacts_a_range_on_both_workers(cluster, table_with_assets, properties):
    table, (first, second), staged = table_with_assets, cluster.workers, {}
    wait_until(lambda: len(cluster.query("SELECT 1 FROM dynamic_partitions")) >= DAYS)
    for worker in cluster.workers:
        worker.shut("rewrite")
        worker.shut("commit")
    run = cluster.materialize(table.name, "day=0", "day=2")

    def watch_staging_until_a_step_waits_at(gate):
        def has_come():
            waits = first.waiting_at(gate) or second.waiting_at(gate)
            staged.update(table.staged())
            return waits

        cluster.wait_within(run, has_come)

    watch_staging_until_a_step_waits_at("rewrite")
    cluster.wait_within(run, lambda: all(each.outputs(table.name) for each in cluster.workers))
    first.open("rewrite"), second.open("rewrite")
    watch_staging_until_a_step_waits_at("commit")
    first.open("commit"), second.open("commit")

    assert cluster.ending(run) == "SUCCESS", cluster.story(run)
    assert table.files_by_day() == [1, 1, 1, APPENDS]
    assert table.has_its_rows()
    assert (len(table.commit_times()), table.strays()) == (1, set())
    marked = cluster.query(
        "SELECT partition FROM event_logs WHERE run_id = :id AND asset_key LIKE :asset "
        "AND dagster_event_type = 'ASSET_MATERIALIZATION'",
        id=run,
        asset='%"compacted"%',
    )
    assert sorted(key for (key,) in marked) == ["day=0", "day=1", "day=2"]
    kinds = {location.split(".")[-2].partition("-")[0] for location in staged}
    assert kinds >= {"started", "step", "staged", "intent"}
    assert_nothing_leaked(cluster, properties, staged)


@pytest.mark.long
def test_terminated_backfill_leaves_nothing_and_is_not_resumed(cluster, table):
    run, (first, second) = launch_and_hold(cluster, table), cluster.workers
    process, step = cluster.process_of(run), psutil.Process(second.waiting_at("rewrite"))
    first.open("rewrite")
    cluster.wait_within(run, lambda: cluster.steps_done(run) == 2)
    assert any("staged" in location for location in table.staged())

    cluster.terminate(run)
    second.open("rewrite")

    assert cluster.ending(run) == "CANCELED", cluster.story(run)
    wait_until(lambda: has_exited(process) and has_exited(step))
    wait_until(lambda: cluster.is_settled(run) and not table.strays())
    assert table.is_untouched()
    assert table.commit_times() == cluster.successors(run) == []


@pytest.mark.long
def test_commit_sensor_commits_what_a_rewrite_run_staged(cluster, table):
    run = cluster.launch(table.name, "rewrite")
    assert cluster.ending(run) == "SUCCESS", cluster.story(run)
    assert table.is_untouched()
    staged = {location for location in table.strays() if location.endswith(".parquet")}

    with cluster.sensor_on("commit_sensor"):
        wait_until(lambda: cluster.runs_of("commit__prod__compaction"))

    (commit,) = cluster.runs_of("commit__prod__compaction")
    assert cluster.ending(commit) == "SUCCESS", cluster.story(commit)
    assert table.live() == staged
    assert_done(table)


@pytest.mark.long
def test_killed_step_fails_its_run_and_another_does_the_rest(cluster, table, properties):
    run, (victim, survivor) = launch_and_hold(cluster, table), cluster.workers
    kept = finish_step_of(survivor, cluster, run, table)

    psutil.Process(victim.waiting_at("rewrite")).kill()
    victim.open("rewrite")

    assert cluster.ending(run) == "FAILURE"
    assert "WorkerLostError" in cluster.story(run)
    finish_successor(cluster, run)
    assert kept < table.live()
    assert_done(table)
    assert_nothing_leaked(cluster, properties, {})


def test_backfill_survives_the_death_of_a_whole_worker(cluster, table, properties):
    run, (dead, survivor) = launch_and_hold(cluster, table), cluster.workers
    process, kept = cluster.process_of(run), finish_step_of(survivor, cluster, run, table)

    cluster.kill(dead)
    killed_at = time.time()

    ending = cluster.ending(run)
    assert "has given no sign of life for 75 s" in cluster.story(run)
    successor = finish_successor(cluster, run)
    print(f"From the kill to the snapshot: {table.commit_times()[-1] - killed_at:.0f} s")
    assert set(cluster.workers_by_step(successor).values()) == {"celery@b"}
    assert kept < table.live()
    assert_done(table)
    # Celery's loop would wait for the dead task for ever, unless that is revoked.
    wait_until(lambda: has_exited(process), 60)
    assert cluster.ending(run) == ending == "FAILURE"
    assert cluster.successors(run) == [successor]
    assert_nothing_leaked(cluster, properties, {})


def launch_and_hold(cluster: Cluster, table: ShopTable) -> str:
    """Returns once each worker is in a rewrite step, with one output written and one to come."""
    for worker in cluster.workers:
        worker.shut("rewrite")
    run = cluster.launch(table.name)
    cluster.wait_within(run, lambda: all(each.waiting_at("rewrite") for each in cluster.workers))
    assert sum(location.endswith(".parquet") for location in table.strays()) == 2
    return run


def finish_step_of(worker, cluster: Cluster, run: str, table: ShopTable) -> set[str]:
    """Returns the files that it has staged."""
    worker.open("rewrite")
    cluster.wait_within(run, lambda: cluster.steps_done(run) == 2)
    outputs = worker.outputs(table.name)
    assert len(outputs) == 2
    assert table.is_untouched()
    return outputs


def finish_successor(cluster: Cluster, run: str) -> str:
    wait_until(lambda: cluster.successors(run))
    (successor,) = cluster.successors(run)
    assert cluster.ending(successor) == "SUCCESS", cluster.story(successor)
    return successor


def has_exited(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def assert_done(table: ShopTable) -> None:
    assert table.is_compacted()
    assert table.has_its_rows()
    assert (len(table.commit_times()), table.strays()) == (1, set())


def assert_nothing_leaked(cluster: Cluster, properties, staged: dict[str, bytes]) -> None:
    assert not list(cluster.folder.glob("*/storage/*/*")), "a value went through a disk"
    stored, written = cluster.stored_text(), cluster.written_text()
    assert b'"__class__": "PipelineSnapshot"' in stored
    assert b"files to rewrite" in stored
    assert b"files to rewrite" in written
    for secret in (BROKER_PASSWORD, properties["s3.secret-access-key"]):
        assert secret.encode() not in b"".join([stored, written, *staged.values()])
