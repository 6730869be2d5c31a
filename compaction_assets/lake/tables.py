"""A catalog's tables and directories as they are configured, and the one place that opens them."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from traceback import format_tb
from typing import Any, Generic, TypeVar

from pyiceberg.catalog import Catalog

from compaction_assets.directory import Directory
from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg.catalog.catalogs import load_table, open_catalog
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.lake.window import Window
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.policy.maintenance_layers import MaintenanceLayers
from compaction_assets.policy.resolution import THIS_RUN, LayeredPolicy

FROM_ENVIRONMENT = re.compile(r"\{\{\s*env\.([^\s{}]+)\s*\}\}")
_SECRET_PROPERTY = re.compile(r"secret|token|password|credential|key$|authorization", re.IGNORECASE)

Connect = Callable[[], Catalog]


@dataclass(frozen=True, kw_only=True)
class LakeTable:
    """A table, or with a `path` a directory."""

    name: str = ""
    identifier: tuple[str, ...] = ()
    path: str | None = None
    policy: LayeredPolicy
    maintenance: MaintenanceLayers = field(default_factory=MaintenanceLayers)
    assets: Mapping[str, Any] = field(default_factory=dict)
    """The keys of `Assets` that are set for it."""


AnyTable = TypeVar("AnyTable", bound=LakeTable)


@dataclass(frozen=True, kw_only=True)
class Lake(Generic[AnyTable]):
    catalog: str
    properties: Mapping[str, str] = field(repr=False)
    tables: Mapping[str, AnyTable]
    window: Window = field(default_factory=Window)

    def table(self, name: str) -> AnyTable:
        if name not in self.tables:
            close = get_close_matches(name, self.tables, n=1)
            raise CompactionError(
                f"{name!r} is not among the tables and directories that are compacted under the "
                f"catalog {self.catalog!r}. Spell it as it is under `tables` or `directories`, or "
                f"add it there.{''.join(f' Did you mean {each!r}?' for each in close)}"
            )
        return self.tables[name]

    def connector(self) -> Connect:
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
            value, variable = _value_of(given), FROM_ENVIRONMENT.fullmatch(given)
            # pyiceberg takes an empty value for none, and would open another catalog.
            if value is None or (variable and not value and name in ("uri", "warehouse")):
                raise CompactionError(
                    f"The property {name!r} of the catalog {self.catalog!r} comes from an "
                    f"environment variable that is not set: {variable and variable[1]}. Set it "
                    "wherever this code runs."
                )
            properties[name] = value
        return properties

    def open(
        self,
        table: LakeTable,
        options: Mapping[str, Any] | None = None,
        connect: Connect | None = None,
    ) -> Compaction:
        """`options` replace the table's own, for this run."""
        policy = table.policy.under(options, THIS_RUN, is_firm=True) if options else table.policy
        if table.path:
            # Imported late, since most lakes have none.
            from compaction_assets.directory.target import DirectoryTarget

            directory = Directory(table.path, self._resolved_properties())
            return Compaction(DirectoryTarget(directory, policy.options), policy)
        loaded = load_table((connect or self.connector())(), table.identifier)
        return Compaction(IcebergTarget(loaded, policy.options), policy)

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


def _value_of(given: str) -> str | None:
    variable = FROM_ENVIRONMENT.fullmatch(given)
    return os.environ.get(variable[1]) if variable else given
