"""Histories of a table whose spec keeps changing, and whose rows follow it."""

from contextlib import suppress
from unittest.mock import patch

from compaction_assets import UnsupportedTableError
from compaction_assets.iceberg import inventory
from compaction_assets_tests.stateful.history import History
from compaction_assets_tests.stateful.model import Model

_SELECTIONS = [
    *[{"repartition": True}] * 3,
    {"repartition": True, "rewrite_all": True},
    {"repartition": True, "max_group_size": 2500},
    {"repartition": True, "where": "city = 'Oslo'"},
    {"min_input_files": 1000, "delete_ratio_threshold": 1},
    {"rewrite_all": True},
]


class RepartitionedModel(Model):
    rows_per_file, merge_on_read_share = 3, 0.9

    def __init__(self, folder, random) -> None:
        super().__init__(folder, random)
        self.change_spec()
        self.append()

    def changes(self) -> dict:
        return super().changes() | {self.change_spec: 6}


class RepartitionedHistory(History):
    model_type = RepartitionedModel

    def _selection(self) -> dict:
        return self._random.choice(_SELECTIONS)

    def _stage(self, table, policy) -> None:
        with suppress(UnsupportedTableError):
            super()._stage(table, policy)

    def _send(self, requirements, updates):
        specs = {file.spec_id for file in self.model.rival.live() if not file.content}
        response = super()._send(requirements, updates)
        if specs - {file.spec_id for file in self.model.rival.live() if not file.content}:
            self._note("a spec is emptied")
        return response

    def _make_repeatable(self, names, patches) -> None:
        super()._make_repeatable(names, patches)
        # The refusal is about deletes still to come, and would leave few commits to validate.
        if names.random() < 0.8:
            patches.enter_context(patch.object(inventory, "refuse_writer_in_old_spec"))
