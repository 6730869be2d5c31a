"""A lake whose tables are written, made, renamed, dropped, paused and broken, with a run each day.

`python -m compaction_assets_tests.lake.month 300 30` takes that many tables through that many days.
"""

import io
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import time_machine
import yaml

from compaction_assets.cli.commands import run
from compaction_assets_tests.kit import reference_reader
from compaction_assets_tests.kit.lake import Lake, local
from compaction_assets_tests.kit.rival import Rival

DAY = 86_400
KINDS = {
    "appends": {},
    "partitioned": {"partition_by": ["city"]},
    "version 1": {"properties": {"format-version": "1"}},
    "upserts": {"partition_by": ["city"]},
    "position deletes": {},
    "sorted": {"properties": {"compaction.strategy": "sort", "compaction.sort_by": "id desc"}},
    "kept": {"properties": {"compaction.expire": "false"}},
}
EVENTS = ("new", "renamed", "dropped", "paused", "resumed", "lost", "cut", "misspelled")


@dataclass
class Modelled:
    kind: str
    rows: dict[int, str] = field(default_factory=dict)
    fault: str | None = None
    paused_at: str | None = None
    """Its metadata file, as it was last left by its writer."""


class Month:
    def __init__(self, folder: Path, tables: int, seed: int = 0) -> None:
        self.lake, self.random, self.events = Lake(folder), random.Random(seed), Counter()
        self.tables: dict[str, Modelled] = {}
        self._names, self._ids, self._size = count(), count(), tables
        self._config = folder / "lake.yaml"
        settings = {
            "catalog": "lake",
            "catalog_properties": self.lake.properties,
            "tables": ["db.*"],
            "policy": {"quiet_period": "10m", "max_wait": "6h"},
            "maintenance": {"expire": True, "remove_orphans": True, "rewrite_manifests": True},
            "window": "01:00-05:00",
            "history_table": "ops.runs",
        }
        self._config.write_text(yaml.safe_dump(settings))

    def live_through(self, days: int) -> dict:
        """Returns the last `health`, after checking all that must hold."""
        midnight = (time.time() // DAY - days) * DAY
        with time_machine.travel(midnight) as clock:
            for _ in range(self._size):
                self._happen("new")
            for day in range(days):
                for name in self.random.sample(sorted(self.tables), len(self.tables) // 3):
                    self._write(name)
                # Every kind comes up, and each fault has two runs left to show in.
                for number in range(max(self._size // 50, 2) if day < days - 2 else 0):
                    self._happen(EVENTS[(2 * day + number) % len(EVENTS)])
                clock.move_to(midnight + day * DAY + 7200)
                self._check_run(*self._command("run"))
                clock.shift(3600)
            found = self._command("health")[1]
        self._check_end(found)
        return found

    def _happen(self, event: str) -> None:
        catalog = self.lake.catalog
        if event == "new":
            number = next(self._names)
            kind = list(KINDS)[number % len(KINDS)]
            self.lake.create(name=f"t{number}", **KINDS[kind])
            self.tables[f"db.t{number}"] = Modelled(kind)
            self.events[event] += 1
            return
        wanted = event == "resumed"
        fit = [n for n, t in self.tables.items() if not t.fault and bool(t.paused_at) == wanted]
        if not fit or (wanted and len(fit) < 2):
            return
        self.events[event] += 1
        modelled = self.tables[name := self.random.choice(fit)]
        if event == "renamed":
            catalog.rename_table(name, new := f"db.r{next(self._names)}")
            self.tables[new] = self.tables.pop(name)
        elif event == "dropped":
            catalog.drop_table(name)
            del self.tables[name]
        elif event in ("paused", "resumed"):
            location = self._set(name, "enabled", str(wanted))
            modelled.paused_at = None if wanted else location
        elif event == "misspelled":
            self._set(name, "quiet_perod", "1h")
        elif event == "lost":
            local(catalog.load_table(name).metadata_location).unlink()
        else:
            rival = self._rival(name)
            files = [
                rival.write_data([{1: next(self._ids), 2: "Oslo"}], *self._oslo(name))
                for _ in range(6)
            ]
            rival.add(*files)
            local(files[0].location).write_bytes(b"cut")
        modelled.fault = event if event in ("misspelled", "lost", "cut") else None

    def _oslo(self, name: str) -> tuple[int, tuple]:
        return 0, ("Oslo",) if "partition_by" in KINDS[self.tables[name].kind] else ()

    def _set(self, name: str, option: str, text: str) -> str:
        change = self.lake.catalog.load_table(name).transaction()
        change.set_properties({f"compaction.{option}": text}).commit_transaction()
        return self.lake.catalog.load_table(name).metadata_location

    def _rival(self, name: str) -> Rival:
        return Rival(self.lake.catalog, name, summaries=True)

    def _write(self, name: str) -> None:
        if (modelled := self.tables[name]).fault:
            return
        rival, rows = self._rival(name), modelled.rows
        files = [
            [{1: next(self._ids), 2: self.random.choice(["Oslo", "Rome"])} for _ in range(4)]
            for _ in range(self.random.randint(1, 6))
        ]
        rival.append(*files)
        rows |= {row[1]: row[2] for file in files for row in file}
        id = self.random.choice(sorted(rows))
        if modelled.kind == "upserts":
            rows[id] = "Lima"
            rival.delete_by_equality({1: id}, [{1: id, 2: "Lima"}], beside=self._holding(rival, id))
        elif modelled.kind == "position deletes":
            del rows[id]
            rival.delete_by_position(lambda row: row[1] == id)
        (orphan := local(rival.table.location()) / "data" / "orphan.parquet").write_bytes(b"x")
        os.utime(orphan, (time.time() - 4 * DAY,) * 2)
        if modelled.paused_at:
            modelled.paused_at = self.lake.catalog.load_table(name).metadata_location

    def _holding(self, rival: Rival, id: int):
        files = reference_reader.scan(rival.head)
        return next(file for file, rows in files if any(row[1] == id for row in rows.values()))

    def _command(self, verb: str) -> tuple[int, dict]:
        with redirect_stdout(out := io.StringIO()), redirect_stderr(io.StringIO()):
            code = run([verb, "--config", str(self._config), "--json"])
        return code, json.loads(out.getvalue())

    def _check_run(self, code: int, result: dict) -> None:
        failed = {each["table"]: each["error"] for each in result["tables"] if each["error"]}
        assert failed.keys() == self._broken(), failed
        assert code == bool(failed)
        assert {each["table"] for each in result["tables"]} == self.tables.keys()
        assert not result["warnings"], result["warnings"]
        for name, modelled in self.tables.items():
            if modelled.paused_at:
                assert self.lake.catalog.load_table(name).metadata_location == modelled.paused_at
        self.events.update(result["totals"])

    def _broken(self) -> set[str]:
        return {name for name, modelled in self.tables.items() if modelled.fault}

    def _check_end(self, health: dict) -> None:
        for each in health["tables"]:
            modelled = self.tables[name := each["table"]]
            status = "paused" if modelled.paused_at else "healthy"
            status = {None: status, "cut": "failing"}.get(modelled.fault, "unreadable")
            assert each["status"] == status, each
            if not modelled.fault and (head := (rival := self._rival(name)).head):
                found = sorted((row[1], row[2]) for row in reference_reader.rows(head))
                assert found == sorted(modelled.rows.items()), name
                assert all(map(os.path.exists, map(local, reference_reader.needed_by(rival.table))))
                orphan = local(rival.table.location()) / "data" / "orphan.parquet"
                assert modelled.paused_at or not orphan.exists()
        assert len(health["tables"]) == len(self.tables)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        month = Month(Path(scratch), int(sys.argv[1]))
        print(month.live_through(int(sys.argv[2]))["statuses"], dict(month.events))
