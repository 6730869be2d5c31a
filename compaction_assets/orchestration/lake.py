"""A catalog and its tables as the definitions know them, and the one place that opens them."""

import re
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from traceback import format_tb
from typing import Any

import dagster as dg
from pyiceberg.catalog import Catalog

from compaction_assets.directory import Directory
from compaction_assets.directory.target import DirectoryTarget
from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg.catalog.catalogs import load_table, open_catalog
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.model import Kind
from compaction_assets.orchestration.names import node_name
from compaction_assets.policy import Maintenance, Policy
from compaction_assets.staging.records import RecordStore

_SECRET_PROPERTY = re.compile(r"secret|token|password|credential|key$|authorization", re.IGNORECASE)


def overridden(policy: Policy, options: Policy | Mapping[str, Any]) -> Policy:
    """The policy with some options replaced. Those that neither sets stay unset."""
    changes = _set_options(options) if isinstance(options, Policy) else options
    # Our YAML loader leaves false as text.
    if changes.get("deduplicate_by", True) in (False, "false", "False", None, [], ()):
        changes = {"latest_by": None, **changes, "deduplicate_by": ()}
    return Policy(**{**_set_options(policy), **changes})


def without(policy: Policy, names: Container[str]) -> Policy:
    return Policy(
        **{name: value for name, value in _set_options(policy).items() if name not in names}
    )


def _set_options(policy: Policy) -> dict[str, Any]:
    return {name: getattr(policy, name) for name in policy.model_fields_set}


@dataclass(frozen=True, slots=True, kw_only=True)
class LakeTable:
    """A table, or with a `path` a directory."""

    name: str
    identifier: tuple[str, ...]
    policy: Policy
    key: dg.AssetKey
    """What the keys of its assets begin with."""
    group: str
    deps: tuple[dg.AssetKey, ...]
    partitions_name: str
    path: str | None = None
    maintenance: Maintenance | None = None
    maintenance_options: Mapping[str, Any] = field(default_factory=dict)
    """What `maintenance` was resolved from, for a run's config to go on top."""

    @property
    def kind(self) -> Kind:
        return "directory" if self.path else "table"

    @property
    def rewritten(self) -> dg.AssetKey:
        return dg.AssetKey([*self.key.path, "rewritten"])

    @property
    def compacted(self) -> dg.AssetKey:
        return dg.AssetKey([*self.key.path, "compacted"])

    @property
    def maintained(self) -> dg.AssetKey:
        return dg.AssetKey([*self.key.path, "maintained"])


@dataclass(frozen=True, slots=True, kw_only=True)
class Lake:
    """Ops hold this in a closure. As a resource, its properties would be shown in the UI."""

    catalog: str
    properties: Mapping[str, str] = field(repr=False)
    tables: Mapping[str, LakeTable]

    def name_for(self, role: str) -> str:
        # The role comes first, because the UI's lists cut off the end of a name.
        return node_name(role, self.catalog, "compaction")

    def table(self, name: str) -> LakeTable:
        if name not in self.tables:
            raise CompactionError(
                f"{name!r} is not among the tables and directories that are compacted under the "
                f"catalog {self.catalog!r}. Spell it as it is under `tables` or `directories`, or "
                "add it there."
            )
        return self.tables[name]

    def connector(self) -> Callable[[], Catalog]:
        """Connects on first use, which directories never make. A failure is not tried again."""
        outcome: list[Catalog | CompactionError] = []
        lock = threading.Lock()

        def connect() -> Catalog:
            with lock:
                if not outcome:
                    try:
                        outcome.append(open_catalog(self.catalog, self._resolved_properties()))
                    except CompactionError as error:
                        outcome.append(error)
            if isinstance(outcome[0], CompactionError):
                raise outcome[0]
            return outcome[0]

        return connect

    def _resolved_properties(self) -> dict[str, str]:
        properties = {}
        for name, given in self.properties.items():
            if (value := _value_of(given)) is None:
                raise CompactionError(
                    f"The property {name!r} of the catalog {self.catalog!r} comes from an "
                    "environment variable that is not set. Set it wherever Dagster runs this code."
                )
            properties[name] = value
        return properties

    def open(
        self, table: LakeTable, policy: Policy, connect: Callable[[], Catalog] | None = None
    ) -> RecordStore:
        if table.path:
            directory = Directory(table.path, self._resolved_properties())
            return RecordStore(DirectoryTarget(directory, policy))
        return RecordStore(self.open_table(table, policy, connect))

    def open_table(
        self, table: LakeTable, policy: Policy, connect: Callable[[], Catalog] | None = None
    ) -> IcebergTarget:
        return IcebergTarget(load_table((connect or self.connector())(), table.identifier), policy)

    def explain(self, error: Exception) -> str:
        """An error as text that is safe to log and to store."""
        text = describe(error)
        if not isinstance(error, CompactionError):
            frames = "".join(format_tb(error.__traceback__))
            text = f"Unexpected {type(error).__name__}: {text}\n{frames}"
        for name, given in self.properties.items():
            # Shorter values are switches such as "true", which would blot out ordinary words.
            if _SECRET_PROPERTY.search(name) and len(value := _value_of(given) or "") > 5:
                text = text.replace(value, "***")
        return text

    @contextmanager
    def failing_cleanly(self) -> Iterator[None]:
        """Dagster stores an error's causes too, and other libraries put credentials in those."""
        try:
            yield
        except Exception as error:
            raise dg.Failure(self.explain(error)) from None


def _value_of(given: str) -> str | None:
    return given.get_value() if isinstance(given, dg.EnvVar) else given
