"""Plan many tables, and put first those where a rewrite gains the most."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pyiceberg.catalog import Catalog
from pyiceberg.typedef import Identifier

from compaction_assets import storage
from compaction_assets.api import open_compaction
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets.iceberg.catalog.patterns import spelled
from compaction_assets.planning.priority import Priority
from compaction_assets.policy import Policy

_TABLES_AT_ONCE = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class RankedTable:
    table: str
    files: int = 0
    size_bytes: int = 0
    gain: Priority = field(default_factory=Priority)
    error: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Ranking:
    pattern: str
    tables: tuple[RankedTable, ...]


def rank(
    catalog: Catalog, pattern: str, identifiers: Sequence[Identifier], policy: Policy
) -> Ranking:
    """A table that cannot be planned comes last, with the reason."""

    def ranked(identifier: Identifier) -> RankedTable:
        try:
            compaction = open_compaction(load_table(catalog, identifier), policy, reload=False)
            plan = compaction.plan(compaction.survey().staged)
        except CompactionError as error:
            return RankedTable(table=spelled(identifier), error=str(error))
        return RankedTable(
            table=spelled(identifier),
            files=sum(part.files for part in plan.partitions),
            size_bytes=sum(part.size_bytes for part in plan.partitions),
            gain=Priority.of(plan.groups),
            warnings=plan.warnings,
        )

    tables = storage.concurrently(ranked, identifiers, _TABLES_AT_ONCE)
    return Ranking(
        pattern, tuple(sorted(tables, key=lambda each: (bool(each.error), -each.gain.score)))
    )
