"""Two Celery workers share a backfill. It is one story, since each run takes a quarter minute."""

from contextlib import ExitStack

import psutil
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties
from compaction_assets_tests.orchestration.site import wait_until
from compaction_assets_tests.servers.celery_cluster import BROKER_PASSWORD, Cluster, new_database
from compaction_assets_tests.servers.installed import kill_with_children
from compaction_assets_tests.servers.shop import ShopTable

pytestmark = pytest.mark.servers


@pytest.fixture
def properties(s3_port, postgres_uri):
    uri = new_database(postgres_uri, "celery_catalog")
    return {"uri": uri, "warehouse": f"s3://{BUCKET}/celery", **s3_properties(s3_port)}


@pytest.fixture
def table(properties):
    with SqlCatalog("prod", **properties) as catalog:
        yield ShopTable(catalog, "events")


@pytest.fixture
def cluster(properties, table, postgres_uri, tmp_path_factory):
    instance_uri = new_database(postgres_uri, "celery_instance")
    with ExitStack() as stack:
        # Not `tmp_path`, which is too long for the sockets that Dagster puts in TMPDIR.
        made = Cluster(tmp_path_factory.mktemp("cluster"), stack, instance_uri, properties)
        made.start()
        yield made


def test_two_workers_finish_a_backfill_after_kills_and_store_no_secret(cluster, table, properties):
    killed_step = lose_the_process_of_a_step(cluster, table)
    assert cluster.ending(killed_step) == "FAILURE"
    assert "WorkerLostError" in cluster.story(killed_step)
    assert table.is_untouched()

    killed_worker = lose_a_worker(cluster, table)
    assert cluster.ending(killed_worker) == "FAILURE"
    assert "Exceeded maximum runtime of 7200 seconds" in cluster.story(killed_worker)
    assert table.is_untouched()

    run, staged = finish_while_watching_the_staging_folder(cluster, table)
    assert cluster.ending(run) == "SUCCESS", cluster.story(run)
    workers = cluster.workers_by_step(run)
    assert {workers["rewrite[0]"], workers["rewrite[1]"]} == {"celery@a", "celery@b"}
    assert not list(cluster.folder.glob("*/storage/*/*")), "a value went through a disk"
    wait_until(lambda: not table.strays())
    assert table.is_compacted()
    assert table.has_its_rows()

    kinds = {location.split(".")[-2].partition("-")[0] for location in staged}
    assert kinds >= {"started", "step", "staged", "intent"}
    stored, written = cluster.stored_text(), cluster.written_text()
    assert b'"__class__": "PipelineSnapshot"' in stored
    assert b"files to rewrite" in stored
    assert b"files to rewrite" in written
    for secret in (BROKER_PASSWORD, properties["s3.secret-access-key"]):
        assert secret.encode() not in b"".join([stored, written, *staged.values()])


def launch_and_hold(cluster: Cluster, table: ShopTable) -> str:
    """Returns once each worker is in a rewrite step, with one output written and one to come."""
    earlier = table.strays()
    for worker in cluster.workers:
        worker.shut("rewrite")
    run = cluster.launch()
    cluster.wait_within(run, lambda: all(each.waiting_at("rewrite") for each in cluster.workers))
    assert sum(location.endswith(".parquet") for location in table.strays() - earlier) == 2
    return run


def lose_the_process_of_a_step(cluster: Cluster, table: ShopTable) -> str:
    run = launch_and_hold(cluster, table)
    psutil.Process(cluster.workers[0].waiting_at("rewrite")).kill()
    cluster.workers[1].open("rewrite")
    return run


def lose_a_worker(cluster: Cluster, table: ShopTable) -> str:
    run, (dead, survivor) = launch_and_hold(cluster, table), cluster.workers
    kill_with_children(cluster.processes[dead])
    cluster.start_worker(dead)
    survivor.open("rewrite")
    cluster.wait_within(run, lambda: cluster.steps_done(run) == 2)
    # Nothing but the time limit ends this run, so two hours go by.
    cluster.query("UPDATE runs SET start_time = start_time - 7200 WHERE run_id = :id", id=run)
    return run


def finish_while_watching_the_staging_folder(cluster: Cluster, table: ShopTable):
    run, (first, second) = launch_and_hold(cluster, table), cluster.workers
    first.shut("commit")
    second.shut("commit")
    first.open("rewrite")
    cluster.wait_within(run, lambda: cluster.steps_done(run) == 2)
    staged = table.staged()
    second.open("rewrite")
    cluster.wait_within(run, lambda: first.waiting_at("commit") or second.waiting_at("commit"))
    staged |= table.staged()
    first.open("commit")
    second.open("commit")
    return run, staged
