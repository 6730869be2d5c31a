"""The command `doctor`."""

from typing import TYPE_CHECKING, Any

import click

from compaction_assets.cli import documents
from compaction_assets.cli.failures import Exit
from compaction_assets.cli.lake_commands import configured
from compaction_assets.cli.messages import printable
from compaction_assets.cli.options import CATALOG, CONFIG, JSON, flags_for, policy_from
from compaction_assets.cli.slips import CarefulCommand
from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy import Policy

if TYPE_CHECKING:
    from compaction_assets.lake.doctor import Diagnosis


@click.command(
    cls=CarefulCommand,
    params=[
        click.Argument(["table"], required=False),
        CATALOG,
        CONFIG,
        JSON,
        *flags_for(Policy, without=Policy.model_fields.keys() - {"staging_location"}),
    ],
)
def doctor(
    table: str | None, catalog: str, config: str | None, as_json: bool, **options: Any
) -> Exit:
    """Check the catalog, storage and clocks. It names what is missing, and touches no data.

    TABLE is namespace.table. Without it, the first that is found stands for all, and --config
    also opens each table and folder of those settings. It writes three tiny files under the
    table, and deletes them again. The exit code is 1 if a check fails.
    """
    from compaction_assets.iceberg.catalog.patterns import Pattern
    from compaction_assets.lake.doctor import diagnose, diagnose_settings
    from compaction_assets.lake.tables import Lake, LakeTable
    from compaction_assets.policy.resolution import LayeredPolicy

    pattern, policy = Pattern.parse(table), policy_from(options)
    if table is not None and (not pattern or pattern.is_wild):
        raise InvalidPolicyError(
            f"TABLE cannot be {table!r}: give one as namespace.table, or none. For a folder, "
            "use compact-directory --dry-run."
        )
    identifier = pattern.parts if pattern else None
    lake = Lake[LakeTable](catalog=catalog, properties={}, tables={})
    if config:
        lake = configured(config, None, options, catalog)[1].lake
    own = (each.policy for each in lake.tables.values() if each.identifier == identifier)
    if config and not identifier:
        found = diagnose_settings(lake)
    else:
        found = diagnose(lake, identifier, next(own, LayeredPolicy.of(policy)))
    if as_json:
        documents.print_json(found)
    else:
        _print(found)
    return Exit.DONE if found.can_compact else Exit.FAILED


def _print(found: "Diagnosis") -> None:
    verdict = "no problem was found" if found.can_compact else "a check failed"
    if found.can_compact and any(check.status == "limited" for check in found.checks):
        verdict = "it can be compacted, within the limits below"
    click.echo(printable(f"{found.table or f'The catalog {found.catalog}'}: {verdict}."))
    for check in found.checks:
        click.echo(printable(f"{check.status:<8} {check.name:<12} {check.detail}"))
        if check.permission:
            click.echo(f"{'':<22}Missing: {check.permission}")
