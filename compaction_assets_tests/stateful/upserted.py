"""Histories of a table full of deletes, whose data files mostly stay, beside Java's compaction."""

from unittest.mock import patch

from pyiceberg.table import update

from compaction_assets import Policy
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.java_rewrite import JavaRewrite
from compaction_assets_tests.stateful.history import History
from compaction_assets_tests.stateful.model import ID, Model

_LIGHT = {"min_input_files": 1000, "delete_ratio_threshold": 1}
_SELECTIONS = [
    *[_LIGHT] * 5,
    _LIGHT | {"where": "city = 'Oslo'"},
    _LIGHT | {"purge_deletes_older_than": "0s"},
    {"min_input_files": 2, "delete_ratio_threshold": 1, "max_group_size": 3000},
    *[{"min_input_files": 1000, "max_group_size": 1}] * 2,
    {},
    {"rewrite_all": True},
]


class UpsertedModel(Model):
    versions, rows_per_file, merge_on_read_share = (2, 2, 3), 5, 1

    def __init__(self, folder, random) -> None:
        super().__init__(folder, random)
        self._rewrite = None
        if random.random() < 0.3:
            granularity = {"write.delete.granularity": "partition"}
            self.rival.change(update.SetPropertiesUpdate(updates=granularity))
        if random.random() < 0.5:
            self.begin_java_rewrite()
        for _ in range(random.randint(1, 2)):
            self.upsert_by_equality()
        if random.random() < 0.3:
            self.delete_from_every_file()

    def changes(self) -> dict:
        step = self.commit_java_rewrite if self._rewrite else self.begin_java_rewrite
        return super().changes() | {
            step: 8,
            self.upsert_by_equality: 10,
            self.delete_by_position: 6,
        }

    def delete_from_every_file(self) -> None:
        ids = {rows[min(rows)][ID] for _, rows in reader.scan(self.rival.head) if rows}
        rest = [row for row in self.rows if row[ID] not in ids]
        self.expect(rest, self.rival.delete_by_position(lambda row: row[ID] in ids))
        # Undoing this brings back a file that the deletes name.
        self.delete()

    def begin_java_rewrite(self) -> None:
        files = [file.location for file in reader.live_files(self.rival.head)]
        self._rewrite = JavaRewrite(self.rival, self._some(files)), self._what_java_overlooks()

    def commit_java_rewrite(self) -> None:
        (rewrite, then), self._rewrite = self._rewrite, None
        rows = self.rows
        if then == self._what_java_overlooks() and (snapshot := rewrite.commit()):
            self.expect(rows, snapshot)

    def backdate_equality_delete(self) -> None:
        self._rewrite = None
        super().backdate_equality_delete()

    def _what_java_overlooks(self) -> tuple:
        """Changes that its own rewrite does not survive, with or without us."""
        metadata, has_row_ids = self.metadata, self.rival.head.first_row_id is not None
        return metadata.format_version, has_row_ids, metadata.current_schema_id


class UpsertedHistory(History):
    model_type = UpsertedModel

    def _selection(self) -> dict:
        return self._random.choice(_SELECTIONS)

    def _make_repeatable(self, names, patches) -> None:
        super()._make_repeatable(names, patches)
        defaults, threshold = IcebergTarget.policy_defaults, names.choice([1, 1, 2])

        # Given as an option, it would have the data files rewritten.
        def lowered(target, given: Policy):
            return defaults(target, given) | {"delete_file_threshold": threshold}

        patches.enter_context(patch.object(IcebergTarget, "policy_defaults", lowered))
