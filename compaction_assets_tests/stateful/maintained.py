"""A history in which our expiry, orphan removal and manifest rewrite run beside everything else."""

from unittest.mock import patch

from compaction_assets import maintain
from compaction_assets.iceberg.maintenance import expiry
from compaction_assets_tests.stateful.history import History
from compaction_assets_tests.stateful.processes import Process


class MaintainedHistory(History):
    def __init__(self, seed, folder, patches) -> None:
        super().__init__(seed, folder, patches)
        # Like the SQL catalog, this one checks a request's requirements on the client's side.
        patches.enter_context(patch.object(expiry, "MetastoreCatalog", Process))

    def _steps(self) -> dict:
        steps = super()._steps()
        # Files bear the real time, so after a skip those of a new commit would look a day old.
        steps.pop(self._outlive_records, None)
        if len(self.running) < 4:
            steps[self._start_maintenance] = 12
        steps[self._tag] = 2
        return steps

    def _tag(self) -> None:
        self._note("tag")
        self.model.tag()

    def _start_maintenance(self) -> None:
        """Only age protects a merge's new manifests, so none overlaps a removal at age zero."""
        under_way = {process.name.split()[0] for process in self.running}
        late = (update for _, updates in self._late_requests for update in updates)
        merges = "merge" in under_way or any(map(_adds_merged_manifests, late))
        programs = {self._expire: 3, self._remove_old if merges else self._remove_all: 3}
        if "remove_all" not in under_way:
            programs[self._merge] = 2
        program = self._choose(programs)
        process = self._start(program)
        self._note(f"{program.__name__.strip('_')} starts")
        if self._random.random() < 0.3:
            self._arm_fault(process)
        self._advance(process)
        # An expiry that is cut short leaves the files of its snapshots.
        self._may_leave_orphans |= program == self._expire

    def _expire(self, table, policy) -> None:
        report = maintain(table, expire_older_than=self._random.choice(["0s", "0s", "1s"]))
        self.events["files erased by expiry"] += report.files_freed

    def _merge(self, table, policy) -> None:
        maintain(table, rewrite_manifests=True)

    def _remove_all(self, table, policy, age="0s") -> None:
        report = maintain(
            table, orphans_older_than=age, allow_recent_orphans=True, max_orphan_share=1
        )
        self.events["orphans removed"] += report.files_freed

    def _remove_old(self, table, policy) -> None:
        self._remove_all(table, policy, "1d")

    def _send(self, requirements, updates):
        if not hasattr(updates[0], "snapshot"):
            response = self.model.catalog.commit_table(None, requirements, updates)
            self._note("our expiry lands")
            return response
        if not _adds_merged_manifests(updates[0]):
            return super()._send(requirements, updates)
        rows = self.model.rows
        response = self.model.catalog.commit_table(None, requirements, updates)
        self.model.expect(rows, updates[0].snapshot, keeps_lineage=True)
        self._note("our merge lands")
        return response

    def _check_recovery(self) -> None:
        """All three then work, and leave no data or manifest that the table does not need."""
        super()._check_recovery()
        rows = self.model.rows
        self._hours_skipped += 24
        for program in (self._merge, self._expire, self._remove_all):
            self._finish(self._start(program))
        on_disk = {f"file://{path}" for path in self._folder.rglob("*") if path.is_file()}
        assert on_disk == self.model.needed_locations(), on_disk - self.model.needed_locations()
        assert self.model.rows == rows


def _adds_merged_manifests(update) -> bool:
    return hasattr(update, "snapshot") and not update.snapshot.summary["compaction-assets.rewrites"]
