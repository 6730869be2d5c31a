"""The demo in Chromium. It is one story, since Dagster takes a while to start."""

import re
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from compaction_assets_tests.kit.servers.ports import free_port
from compaction_assets_tests.manual.pages import IS_UPDATING, ROOT
from compaction_assets_tests.orchestration.site import wait_until
from compaction_assets_tests.servers.installed import Shell

pytestmark = [pytest.mark.servers, pytest.mark.long]

REPOSITORY = {
    "repositoryName": "__repository__",
    "repositoryLocationName": "compaction_assets.definitions",
}


class Demo:
    def __init__(self, browser, address: str, folder: Path) -> None:
        self.browser, self.address, self.folder = browser, address, folder

    def see(self, page: str | None, *patterns: str) -> None:
        """With no page, it stays on the one that is open, and does not reload it."""
        if page:
            self.browser.get(f"{self.address}/{page}")

        def missing() -> list[str]:
            text = self.browser.find_element("tag name", "body").text
            return [text for pattern in patterns if not re.search(pattern, text)]

        try:
            wait_until(lambda: not missing(), 240)
        except AssertionError:
            pytest.fail(f"{patterns} are not all in: {missing()[:1]}")

    def ask(self, query: str, **variables):
        body = {"query": query, "variables": variables}
        return next(
            iter(requests.post(f"{self.address}/graphql", json=body).json()["data"].values())
        )

    def stop_sensor(self, role: str) -> None:
        query = (
            "query($s: SensorSelector!) {sensorOrError(sensorSelector: $s) {... on Sensor {id}}}"
        )
        sensor = self.ask(query, s=REPOSITORY | {"sensorName": f"{role}_sensor__demo__compaction"})
        self.ask("mutation($id: String) {stopSensor(id: $id) {__typename}}", id=sensor["id"])

    def launch(self, job: str, *assets: str, key: str | None = None, **configs) -> str:
        """As the UI's buttons do."""
        selection = {"assetSelection": [{"path": each.split("/")} for each in assets]}
        order = {
            "selector": REPOSITORY | {"jobName": job} | (selection if assets else {}),
            "runConfigData": {"ops": {op: {"config": own} for op, own in configs.items()}},
            "executionMetadata": {"tags": [{"key": "dagster/partition", "value": key}] * bool(key)},
        }
        query = """mutation($order: ExecutionParams!) {
            launchRun(executionParams: $order) {... on LaunchRunSuccess {run {id}}}}"""
        return self.ask(query, order=order)["run"]["id"]

    def materialize(self, *assets: str, **more) -> str:
        return self.launch("__ASSET_JOB", *assets, **more)

    def ending(self, run_id: str) -> str:
        query = "query($id: ID!) {runOrError(runId: $id) {... on Run {status}}}"
        wait_until(lambda: self.ask(query, id=run_id)["status"] in ("SUCCESS", "FAILURE"))
        return self.ask(query, id=run_id)["status"]

    def add_logs(self, key: str, *values) -> None:
        (folder := self.folder / "access_logs" / key).mkdir()
        for number, value in enumerate(values):
            pq.write_table(pa.table({"x": [value]}), folder / f"{number}.parquet")


@pytest.fixture
def demo(browser, tmp_path_factory):
    port = free_port()
    shell = Shell(folder := tmp_path_factory.mktemp("demo"), Path(sys.executable).parent, {})
    with shell.start(f"compaction-assets demo --no-browser --port {port}"):
        said = folder / "server.log"
        wait_until(lambda: "Dagster is at" in said.read_text())
        browser.get(re.search(r"Dagster is at (\S+)", said.read_text())[1])
        yield Demo(browser, f"http://127.0.0.1:{port}", folder / ".demo")


def test_the_demo_answers_a_new_users_questions(demo):
    demo.see(None, "4 of 4 tables need attention. The worst is shop.events", "shop.customers")
    demo.see(None, r"compaction has saved [1-9]\d\d files")
    if IS_UPDATING:
        demo.browser.save_screenshot(str(ROOT / "docs/images/dagster-health.png"))
    # A run's page draws only the lines of its log that fit.
    demo.browser.set_window_size(1400, 4000)
    demo.see("assets/shop/customers/compacted", r"24 files .* 1 file .* delete files: \d+ → 0")
    for role in ("rewrite", "commit", "health"):
        demo.stop_sensor(role)
    demo.add_logs("date=new", 1, 2, 3, 4, 5)
    demo.add_logs("date=bad", 1, "one", 3, 4, 5)
    demo.see("assets/access_logs/compacted?view=partitions", "date=bad", "date=new")
    logs = "access_logs/rewritten", "access_logs/compacted"
    orders, big = ("shop/orders/rewritten", "shop/orders/compacted"), {"target_file_size": "big"}
    typo = {"table": "shop.events", "partitions": ["2020-01-01"]}

    ignored = {"access_logs__compacted": {"policy": {"target_file_size": "1GB"}}}
    alone = demo.materialize(logs[1], key="date=new", **ignored)
    idle = demo.materialize(*orders, key="unpartitioned")
    assert demo.ending(alone) == demo.ending(idle) == "SUCCESS"
    demo.see(f"runs/{alone}", "A commit has no use for target_file_size")
    demo.see("assets/access_logs/compacted", "it needs `rewritten` too")
    checks = "assets/access_logs/compacted?view=checks&checkDetail=file_sizes"
    demo.see(checks, r"Still to compact: date=new \(5 files\). Materialize", "date=bad")
    demo.see("assets/shop/orders/rewritten", "left alone: ")
    demo.see("assets/shop/orders/compacted", "left alone: .* Last compacted .* 168 files")

    refused = demo.materialize(*logs, key="date=bad")
    bad = demo.materialize(*orders, key="unpartitioned", shop__orders__compacted={"policy": big})
    unknown = demo.launch("backfill__demo__compaction", plan=typo, commit={"table": "shop.events"})
    dry = demo.materialize("shop/events/maintained", shop__events__maintained={"dry_run": True})
    assert [*map(demo.ending, (refused, bad, unknown, dry))] == [*["FAILURE"] * 3, "SUCCESS"]
    for asset in logs:
        demo.see(f"assets/{asset}?view=partitions&partition=date%3Dbad", "Failed", "Run .* failed")
    demo.see(f"runs/{refused}", "The partition date=bad of .* was refused: the column 'x'")
    demo.see(f"runs/{bad}", "cannot be 'big'.* Nothing was done")
    demo.see(f"runs/{unknown}", "has no partition '2020-01-01'. The nearest keys are: day=")
    demo.see("assets/shop/events/maintained?view=events", "would free", "snapshots_to_expire")

    assert demo.ending(demo.launch("health__demo__compaction")) == "SUCCESS"
    checks = "assets/compaction/demo/health?view=checks&checkDetail=no_failing_tables"
    demo.see(checks, "1 table failing. access_logs")
