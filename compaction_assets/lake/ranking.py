"""Plan many tables, and put first those where a rewrite gains the most."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pyiceberg.catalog import Catalog
from pyiceberg.typedef import Identifier

from compaction_assets import storage
from compaction_assets.api import plan_target
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets.iceberg.catalog.patterns import spelled
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.planning.priority import Gain
from compaction_assets.policy import Policy

_TABLES_AT_ONCE = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class RankedTable:
    table: str
    files: int = 0
    size_bytes: int = 0
    gain: Gain = field(default_factory=Gain)
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Ranking:
    tables: tuple[RankedTable, ...]


def rank(catalog: Catalog, identifiers: Sequence[Identifier], policy: Policy) -> Ranking:
    """A table that cannot be planned comes last, with the reason."""

    def ranked(identifier: Identifier) -> RankedTable:
        try:
            plan = plan_target(IcebergTarget(load_table(catalog, identifier), policy), policy)
        except CompactionError as error:
            return RankedTable(table=spelled(identifier), error=str(error))
        return RankedTable(
            table=spelled(identifier),
            files=sum(part.files for part in plan.partitions),
            size_bytes=sum(part.size_bytes for part in plan.partitions),
            gain=Gain.of(plan.groups),
        )

    tables = storage.concurrently(ranked, identifiers, _TABLES_AT_ONCE)
    return Ranking(tuple(sorted(tables, key=lambda each: (bool(each.error), -each.gain.score))))
