"""The commands for many tables. Each imports what it needs when it runs."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compaction_assets.cli import documents
from compaction_assets.cli.failures import Exit, SettingsError
from compaction_assets.cli.options import CATALOG, CONFIG, JSON, flags_for, given_for, policy_from
from compaction_assets.cli.slips import CarefulCommand
from compaction_assets.errors import CompactionError, InvalidPolicyError
from compaction_assets.policy import Maintenance, Policy
from compaction_assets.start_up import starting_up

if TYPE_CHECKING:
    from compaction_assets.lake.config import LakeConfig
    from compaction_assets.lake.scope import Scope

logger = logging.getLogger(__name__)

_PATTERN = click.Argument(["pattern"], required=False)
_HISTORY = click.Option(
    ["--history-table"], metavar="TABLE", help="The table of past runs, as namespace.table."
)
_SETTINGS = ("window", "timezone", "history_table")
_JUDGING = {
    "target_file_size",
    "min_file_size",
    "max_file_size",
    "min_input_files",
    "delete_file_threshold",
    "delete_ratio_threshold",
    "quiet_period",
    "max_wait",
    "memory_budget",
}


@click.command(
    cls=CarefulCommand,
    params=[
        _PATTERN,
        click.Option(["--config"], metavar="FILE", required=True, help=CONFIG.help),
        click.Option(
            ["--dry-run"], is_flag=True, help="Say what would be done, and change nothing."
        ),
        JSON,
        click.Option(["--window"], metavar="HOURS", help="When work may begin, as in 22:00-06:00."),
        click.Option(["--timezone"], metavar="NAME", help="That of --window. Default: UTC."),
        _HISTORY,
        *flags_for(Policy),
        *flags_for(Maintenance, without={"expire_snapshot_ids"}),
    ],
)
def run(pattern: str | None, config: str, dry_run: bool, as_json: bool, **options: Any) -> Exit:
    """Compact and maintain all that FILE lists, worst first.

    PATTERN narrows it to some of them. Flags come before the file. Exit codes: 0 done, 1 a table
    failed, 2 bad usage, 3 a conflict left work undone, 130 interrupted.
    """
    settings, scope = configured(config, pattern, options)
    return run_many(scope, dry_run, as_json, history_table=settings.history_table)


@click.command(
    cls=CarefulCommand,
    params=[
        _PATTERN,
        CATALOG,
        CONFIG,
        _HISTORY,
        JSON,
        click.Option(["--prometheus"], is_flag=True, help="Print metrics in Prometheus's format."),
        click.Option(["--html"], metavar="FILE", help="Also write one page that needs no network."),
        click.Option(
            ["--fail-on-unhealthy"], is_flag=True, help="Exit with 1 if any table needs attention."
        ),
        *flags_for(Policy, without=Policy.model_fields.keys() - _JUDGING),
    ],
)
def health(
    pattern: str | None,
    catalog: str,
    config: str | None,
    as_json: bool,
    prometheus: bool,
    html: str | None,
    fail_on_unhealthy: bool,
    **options: Any,
) -> Exit:
    """List the state of every table, worst first. It reads only metadata.

    PATTERN is a table, a namespace or a pattern such as 'shop.*'. Without it, all the tables of the
    catalog or of --config are listed.
    """
    if as_json and prometheus:
        raise click.UsageError("--json and --prometheus contradict each other. Give only one.")
    if html and Path(html).suffix.lower() not in (".html", ".htm"):
        # As in `--html shop.*`, where the file was forgotten, or `--html lake.yaml`.
        raise click.UsageError(f"--html cannot be {html!r}: give a file name that ends in .html.")
    with starting_up():
        from compaction_assets.iceberg.catalog.catalogs import open_catalog
        from compaction_assets.lake.findings import Commands
        from compaction_assets.lake.health import health_of, scope_of

    history_table = options["history_table"]
    if config:
        settings, scope = configured(config, None, options, catalog)
        if pattern is not None:
            is_namespace = "." not in pattern and pattern not in scope.lake.tables
            scope = scope.only(f"{pattern}.*" if is_namespace else pattern)
        history_table = settings.history_table
    else:
        given = policy_from(options).given()
        scope = scope_of(open_catalog(catalog), pattern).under(given, {})
    judged_by = {name: value for name, value in options.items() if name in _JUDGING and value}
    found = health_of(scope, Commands(catalog, config, judged_by), history_table)
    for warning in found.warnings:
        logger.warning("%s", warning)
    if html:
        from compaction_assets.cli.page import write_page

        write_page(found, Path(html))
    if as_json:
        documents.print_json(found)
    elif prometheus:
        from compaction_assets.cli.metrics import as_metrics

        click.echo(as_metrics(found), nl=False)
    else:
        from compaction_assets.cli.lake_terminal import print_health

        print_health(found)
    # Finding no table, or no history, must not keep an alert quiet.
    is_sound = (
        found.tables and not found.warnings and all(table.is_healthy for table in found.tables)
    )
    return Exit.FAILED if fail_on_unhealthy and not is_sound else Exit.DONE


def configured(
    file: str, pattern: str | None, options: Mapping[str, Any], catalog: str = "default"
) -> "tuple[LakeConfig, Scope]":
    """The file's settings and tables, under the flags."""
    with starting_up():
        from compaction_assets.lake.config import LakeConfig
        from compaction_assets.lake.config_file import read_config
        from compaction_assets.lake.scope import Scope

    flags = {key: options[key] for key in _SETTINGS if options.get(key) is not None}
    LakeConfig.of(flags)
    try:
        settings = LakeConfig.of(read_config(Path(file).expanduser()) | flags)
        if catalog not in ("default", settings.catalog):
            raise InvalidPolicyError(f"Its catalog is {settings.catalog!r}. Leave --catalog out.")
        scope = Scope.of_config(settings)
    except InvalidPolicyError as error:
        raise SettingsError(f"{file}: {error}") from None
    scope = scope if pattern is None else scope.only(pattern)
    return settings, scope.under(given_for(Policy, options), given_for(Maintenance, options))


def run_matching(
    catalog: str, name: str, options: Mapping[str, Any], dry_run: bool, as_json: bool, verb: str
) -> Exit | None:
    """For `compact` and `maintain`. None if the name is that of one table."""
    if "*" not in name:
        return None
    with starting_up():
        from compaction_assets.iceberg.catalog.catalogs import open_catalog
        from compaction_assets.iceberg.catalog.patterns import Pattern, refuse_several
        from compaction_assets.lake.scope import Scope

    refuse_several(name)
    if not (pattern := Pattern.parse(name)) or not pattern.is_wild:
        return None
    if pattern.parts in (found := pattern.find(opened := open_catalog(catalog))):
        return None
    if not found:
        raise CompactionError(f"{name!r} matches no table of the catalog {catalog!r}. Check it.")
    if options.get("expire_snapshot_ids"):
        raise InvalidPolicyError(
            "expire_snapshot_ids cannot be given with a pattern. Name the table."
        )
    scope = Scope.of_tables(opened, found)
    scope = scope.under(given_for(Policy, options), given_for(Maintenance, options))
    return run_many(
        scope, dry_run, as_json, compacts=verb == "compact", maintains=verb != "compact"
    )


def run_many(scope: "Scope", dry_run: bool, as_json: bool, **how: Any) -> Exit:
    from compaction_assets.cli.lake_progress import watching
    from compaction_assets.lake.run import run_lake

    with watching(len(scope.lake.tables) + len(scope.unlisted), dry_run) as watcher:
        result = run_lake(scope, watcher, dry_run=dry_run, **how)
    for warning in result.warnings:
        logger.warning("%s", warning)
    if as_json:
        documents.print_json(result)
    else:
        from compaction_assets.cli.lake_terminal import print_run

        print_run(result)
    if "failed" in result.statuses:
        return Exit.FAILED
    return Exit.CONFLICT if "conflict" in result.statuses else Exit.DONE
