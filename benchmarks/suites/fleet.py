"""Dagster with a thousand tables, and with one of 40,000 partitions: loading, a run and ticks."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.results import Figure
from benchmarks.suites.fleet_tables import Shape, build_fleet, build_wide, catalog_in, write_project
from compaction_assets_tests.kit import ROOT

PARTS = ["load", "ticks", "wide", "run"]
"""In this order, since a run compacts a table that the ticks expect to find fragmented."""

_LOAD_SECONDS, _RUN_SECONDS, _TICK_SECONDS = 5, 8, 30
_ASSETS_EACH = 3
_WATCHED = {"py-catalog-impl": "benchmarks.suites.fleet_ticks.WatchedCatalog"}


def measure_fleet(
    parts: Sequence[str], tables: int, partitions: int, log: Callable[[str], None]
) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="fleet-") as scratch:
        fleet, wide = Path(scratch, "fleet"), Path(scratch, "wide")
        log("Building the tables")
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            building = [pool.submit(_build, build_wide, wide, partitions)] * ("wide" in parts)
            if set(parts) != {"wide"}:
                building.append(pool.submit(_build, build_fleet, fleet, tables))
            for each in building:
                each.result()
        measures = {
            "load": lambda: _load(fleet, tables),
            "ticks": lambda: _ticks(fleet, "fleet.*", f"{tables:,} tables"),
            "wide": lambda: _ticks(wide, "wide.*", f"{partitions:,} partitions"),
            "run": lambda: _runs(fleet, tables),
        }
        for part in (part for part in PARTS if part in parts):
            for figure in measures[part]():
                log(f"{figure.name}: {figure.measured}")
                yield figure


def _build(build: Callable[[Path, int], dict[str, Shape]], folder: Path, size: int) -> None:
    folder.mkdir()
    shapes = {name: asdict(shape) for name, shape in build(folder, size).items()}
    (folder / "shapes.json").write_text(json.dumps(shapes))


def _load(folder: Path, tables: int) -> Iterator[Figure]:
    project = write_project(folder, "loaded", "fleet.*", {})
    first = _serve("load", project)
    yield _figure(f"{tables:,} tables: first load, which lists them", first["load"], _LOAD_SECONDS)
    # A load that called the catalog would now find it empty.
    hidden = (folder / "catalog.db").rename(folder / "hidden.db")
    try:
        later = _serve("load", project)
    finally:
        hidden.replace(folder / "catalog.db")
    if not first["assets"] == later["assets"] == _ASSETS_EACH * tables + 1:
        raise AssertionError(f"The loads gave {first['assets']} and {later['assets']} assets.")
    yield _figure(f"{tables:,} tables: load from the cached listing", later["load"], _LOAD_SECONDS)
    megabytes = later["snapshot_bytes"] / 1e6
    yield _figure(f"{tables:,} tables: the UI's snapshot, {megabytes:.0f} MB", later["snapshot"])


def _ticks(folder: Path, pattern: str, subject: str) -> Iterator[Figure]:
    rounds = _serve("ticks", write_project(folder, "ticked", pattern, _WATCHED))["rounds"]
    roles = list(dict.fromkeys(each["role"] for each in rounds))
    rounds.sort(key=lambda each: roles.index(each["role"]))
    for role, of_role in groupby(rounds, lambda each: each["role"]):
        texts, is_met = [], True
        for each in of_role:
            longest = max(each["ticks"], key=lambda tick: tick["seconds"])
            remark = each["remark"] if each["is_right"] else "WRONG RESULT"
            text = f"{each['phase']} {_spent(longest)} x{len(each['ticks'])}"
            texts.append(f"{text}, {remark}" if remark else text)
            is_met &= each["is_right"] and longest["seconds"] < _TICK_SECONDS
        name = f"{subject}: {role}, longest tick x ticks in a round"
        yield Figure(name, "; ".join(texts), f"< {_TICK_SECONDS} s", is_met)


def _runs(folder: Path, tables: int) -> Iterator[Figure]:
    """One table compacted under the whole fleet's definitions, and another under its own."""
    catalog = catalog_in(folder)
    names = [".".join(table) for table in catalog.list_tables("fleet")]
    # The listing is cached before a run starts, as it is in a deployment.
    if not (whole := folder / "loaded").exists():
        _serve("load", write_project(folder, whole.name, "fleet.*", {}))
    cases = [
        ("run", whole, f"{tables:,} tables: a launched run"),
        ("execution", whole, f"{tables:,} tables: execute_job"),
    ]
    alone = write_project(folder, "alone", names[len(cases)], {})
    for name, (part, project, subject) in zip(
        names, [*cases, ("run", alone, "1 table: a launched run")], strict=False
    ):
        outcome = _serve(part, project, name)
        summary = catalog.load_table(name).current_snapshot().summary
        if not outcome["succeeded"] or summary.operation.value != "replace":
            raise AssertionError(f"The run did not compact {name}.")
        yield _figure(f"{subject} of four steps on a tiny table", outcome["run"], _RUN_SECONDS)


def _serve(part: str, project: Path, *arguments: str) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.suites.fleet_server", part, project, *arguments],
        cwd=ROOT,
        env=os.environ | {"DAGSTER_HOME": str(project / "home")},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise AssertionError(f"Measuring {part} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def _figure(name: str, used: dict[str, float], limit: int | None = None) -> Figure:
    if limit is None:
        return Figure(name, _spent(used), "", True)
    return Figure(name, _spent(used), f"< {limit} s", used["seconds"] < limit)


def _spent(used: dict[str, float]) -> str:
    return f"{used['seconds']:.1f} s (CPU {used['cpu_seconds']:.1f})"
