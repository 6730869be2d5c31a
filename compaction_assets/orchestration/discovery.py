"""Ask the catalog which tables the patterns match, and keep the answer for later loads."""

import msgspec
from pyiceberg.typedef import Identifier

from compaction_assets.errors import CompactionError
from compaction_assets.lake.config import LakeConfig
from compaction_assets.lake.selection import Selection
from compaction_assets.lake.tables import Lake, LakeTable
from compaction_assets.orchestration import compat
from compaction_assets.orchestration.names import digest, node_name

_FORMAT_VERSION = 1


class _Stored(msgspec.Struct):
    format_version: int
    tables: list[Identifier]


class Discovery:
    def __init__(self, config: LakeConfig) -> None:
        self._lake = Lake[LakeTable](
            catalog=config.catalog, properties=config.catalog_properties, tables={}
        )
        self._name = config.name
        self.patterns = [entry.pattern for entry in Selection(config).wild]

    @property
    def key(self) -> str:
        """Differs for other patterns, so that a list is never taken for theirs."""
        patterns = digest(*sorted(pattern.text for pattern in self.patterns))
        lake = node_name(self._lake.catalog, *filter(None, [self._name]))
        return f"CompactionComponent[{lake}-{patterns}]"

    def ask(self) -> list[Identifier]:
        try:
            # Closed, so that no step inherits its connections.
            with self._lake.connector()() as catalog:
                return sorted({table for each in self.patterns for table in each.find(catalog)})
        except CompactionError as error:
            # Dagster shows an error's causes too, and other libraries put credentials in those.
            raise CompactionError(self._lake.explain(error)) from None

    def once_per_code_server(self) -> list[Identifier]:
        """Outside a `dg` project there is no state, but runs inherit what their server noted."""
        if not self.patterns:
            return []
        if (found := decoded(compat.noted_by_code_server(self.key))) is None:
            found = self.ask()
        compat.note_for_runs(self.key, encoded(found).decode())
        return found


def encoded(tables: list[Identifier]) -> bytes:
    return msgspec.json.encode(_Stored(_FORMAT_VERSION, tables))


def decoded(data: bytes | str) -> list[Identifier] | None:
    """None where the catalog has to be asked, which is all that a lost list costs."""
    try:
        stored = msgspec.json.decode(data, type=_Stored)
    except msgspec.DecodeError:
        return None
    return stored.tables if stored.format_version == _FORMAT_VERSION else None
