"""The commands. Each imports what it needs when it runs, which keeps `--help` quick."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compaction_assets.cli import doctor, documents, lake_commands, messages
from compaction_assets.cli.failures import Exit, explain
from compaction_assets.cli.options import (
    CATALOG,
    CONFIG,
    JSON,
    directory_flags,
    flags_for,
    given_for,
    policy_from,
)
from compaction_assets.cli.slips import CarefulCommand
from compaction_assets.errors import CompactionError, InvalidPolicyError
from compaction_assets.policy import ONLY_FOR, Maintenance, Policy
from compaction_assets.start_up import starting_up

if TYPE_CHECKING:
    from pyiceberg.table import Table

    from compaction_assets.cli.terminal import Result
    from compaction_assets.pipeline.driver import Compaction
    from compaction_assets.planning.plan import Plan

logger = logging.getLogger(__name__)

_TABLE = [click.Argument(["table"]), CATALOG]
_PLAN_ONLY = click.Option(["--dry-run"], is_flag=True, help="Show the plan, and change nothing.")


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit code."""
    try:
        with messages.showing_warnings():
            code = program.main(arguments, "compaction-assets", standalone_mode=False)
        return int(code or Exit.DONE)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return Exit.USAGE
    except (Exception, KeyboardInterrupt) as error:
        if sys.flags.dev_mode:
            sys.excepthook(type(error), error, error.__traceback__)
        failure = explain(error, is_directory="directory" in "".join(arguments[:1]))
        messages.say("Error", failure.message)
        # Not the parsed flag: the parsing may be what failed.
        if "--json" in arguments:
            documents.print_json({}, **documents.of_failure(failure))
        return failure.code


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="compaction-assets", message="%(prog)s %(version)s")
def program() -> None:
    """Compact Apache Iceberg tables and Parquet directories while writers are running."""


program.command_class = CarefulCommand
program.add_command(lake_commands.run)
program.add_command(lake_commands.health)
program.add_command(doctor.doctor)


def _table_command(*own: click.Option) -> Callable[[Callable[..., Exit]], click.Command]:
    flags = flags_for(Policy, without=ONLY_FOR["directory"])
    return program.command(params=[*_TABLE, *own, JSON, *flags])


@_table_command(CONFIG)
def plan(table: str, catalog: str, config: str | None, as_json: bool, **options: Any) -> Exit:
    """Show what compacting TABLE would do. It changes nothing.

    TABLE is namespace.table. Given a namespace, or a pattern such as 'shop.*', it ranks the tables
    by the files removed for the bytes rewritten. With --config, it plans as run would.
    """
    if config:
        _, scope = lake_commands.configured(config, table, options, catalog)
        if table not in scope.lake.tables:
            return lake_commands.run_many(scope, True, as_json, maintains=False)
        return _plan_only(scope.open(scope.lake.tables[table]), as_json)
    policy = policy_from(options)
    from compaction_assets import api
    from compaction_assets.iceberg.catalog.catalogs import open_catalog
    from compaction_assets.iceberg.catalog.patterns import look_up
    from compaction_assets.lake import ranking

    opened = open_catalog(catalog)
    found = look_up(opened, table)
    if not isinstance(found, list):
        return _show_plan(api.plan(found, policy), as_json)
    ranked = ranking.rank(opened, table, found, policy)
    _show(ranked, (), as_json)
    return Exit.FAILED if any(each.error for each in ranked.tables) else Exit.DONE


@_table_command(_PLAN_ONLY)
def compact(table: str, catalog: str, dry_run: bool, as_json: bool, **options: Any) -> Exit:
    """Rewrite the badly sized files of TABLE, and commit.

    TABLE is namespace.table, or a pattern such as 'shop.*'. Exit codes: 0 done, 1 failed, 2 bad
    usage, 3 conflict, 4 the commit's outcome is unknown, 130 interrupted.
    """
    policy = policy_from(options)
    code = lake_commands.run_matching(catalog, table, options, dry_run, as_json, "compact")
    if code is not None:
        return code
    # Opening a catalog is mostly imports too.
    with starting_up():
        from compaction_assets.api import open_compaction

        compaction = open_compaction(_load(catalog, table), policy, reload=False)
    return _plan_only(compaction, as_json) if dry_run else _compact(compaction, as_json)


@program.command(
    params=[
        click.Argument(["path"]),
        _PLAN_ONLY,
        JSON,
        *directory_flags(),
    ]
)
def compact_directory(path: str, dry_run: bool, as_json: bool, **options: Any) -> Exit:
    """Merge the small Parquet files under PATH.

    PATH is a local folder or s3://bucket/prefix. Exit codes: 0 done, 1 failed or a partition was
    refused, 2 bad usage, 3 a file changed meanwhile, 130 interrupted.
    """
    policy = policy_from(options)
    with starting_up():
        from compaction_assets import api

        import_module("compaction_assets.directory.target")
    if dry_run:
        return _show_plan(api.plan(path, policy), as_json)
    return _compact(api.open_compaction(path, policy), as_json)


@program.command(
    params=[
        click.Argument(["path"]),
        click.Option(["--dry-run"], is_flag=True, help="Count the files, and change nothing."),
        JSON,
        *flags_for(Policy, without=Policy.model_fields.keys() - {"originals_location"}),
    ]
)
def undo_directory(path: str, dry_run: bool, as_json: bool, **options: Any) -> Exit:
    """Bring back the files under PATH that --keep-originals holds, and remove the merged ones.

    Files that came later stay. Exit codes: 0 done, 1 failed or some could not be restored, 2 bad
    usage, 130 interrupted.
    """
    policy = policy_from(options)
    from compaction_assets.directory import Directory
    from compaction_assets.directory.target import DirectoryTarget

    restored = DirectoryTarget(Directory(path), policy).undo(dry_run=dry_run)
    _show(restored, restored.warnings, as_json)
    return Exit.FAILED if restored.left else Exit.DONE


@program.command(
    params=[
        *_TABLE,
        click.Option(["--dry-run"], is_flag=True, help="Name the files, and change nothing."),
        JSON,
        *flags_for(Maintenance),
        *flags_for(
            Policy,
            without=Policy.model_fields.keys() - {"branch", "staging_location", "memory_budget"},
        ),
    ]
)
def maintain(table: str, catalog: str, dry_run: bool, as_json: bool, **options: Any) -> Exit:
    """Free the storage of TABLE. It merges manifests, expires and removes orphans, as asked.

    It also computes statistics.

    TABLE is namespace.table, or a pattern such as 'shop.*'. The exit codes are those of compact.
    """
    policy, wanted = policy_from(options), Maintenance(**given_for(Maintenance, options))
    if policy.branch != "main" and not (wanted.rewrite_manifests or wanted.computes_stats):
        raise InvalidPolicyError(
            f"branch cannot be {policy.branch!r} without --rewrite-manifests: expiry and orphan "
            "removal always cover the whole table. Leave it out."
        )
    code = lake_commands.run_matching(catalog, table, options, dry_run, as_json, "maintain")
    if code is not None:
        return code
    from compaction_assets.api import open_compaction
    from compaction_assets.pipeline.maintenance import maintain_target
    from compaction_assets.policy.maintenance_layers import MaintenanceLayers

    compaction = open_compaction(_load(catalog, table), policy, reload=False)
    report = maintain_target(compaction, MaintenanceLayers.of(wanted), dry_run=dry_run)
    _show(report, report.warnings, as_json)
    return Exit.DONE


def _show(
    result: "Result",
    warnings: Sequence[str],
    as_json: bool,
    **more: object,
) -> None:
    for warning in warnings:
        logger.warning("%s", warning)
    if as_json:
        documents.print_json(result, **more)
    else:
        # Rich is slow to import, so a script does without.
        from compaction_assets.cli.terminal import print_result

        print_result(result)


def _plan_only(compaction: "Compaction", as_json: bool) -> Exit:
    found = compaction.survey()
    planned = compaction.plan(found.staged)
    return _show_plan(replace(planned, warnings=(*found.warnings, *planned.warnings)), as_json)


def _show_plan(planned: "Plan", as_json: bool) -> Exit:
    _show(planned, planned.warnings, as_json)
    return Exit.FAILED if any(part.refused for part in planned.partitions) else Exit.DONE


def _compact(compaction: "Compaction", as_json: bool) -> Exit:
    from compaction_assets import api

    with ExitStack() as stack:
        follow = None
        if sys.stderr.isatty():
            from compaction_assets.cli.progress import progress_bar

            follow = stack.enter_context(progress_bar())
        report, failed = api.run_to_end(compaction, follow)
    failure = explain(api.failure_of(report, failed)) if failed else None
    error = documents.of_failure(failure) if failure else {}
    _show(report, report.warnings, as_json, **error)
    if failure:
        messages.say("Error", failure.message)
        return failure.code
    if any(part.refused for part in report.partitions):
        return Exit.FAILED
    return Exit.CONFLICT if report.conflicts else Exit.DONE


@program.command()
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to build it. Default: $COMPACTION_DEMO_FOLDER, or ./.demo.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="The port on 127.0.0.1. Default: 3000, or a free one if that is taken.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def demo(folder: Path | None, port: int | None, no_browser: bool) -> Exit:
    """Watch Dagster compact a lake. It is built for you, and has a live writer."""
    from compaction_assets.demo.demo_lake import lake_folder
    from compaction_assets.demo.runner import run_demo

    run_demo((folder or lake_folder()).absolute(), port, open_browser=not no_browser)
    return Exit.DONE


def _load(catalog: str, table: str) -> "Table":
    from compaction_assets.iceberg.catalog.catalogs import load_table, open_catalog
    from compaction_assets.iceberg.catalog.patterns import Pattern, refuse_several

    refuse_several(table)
    pattern = Pattern.parse(table)
    try:
        return load_table(open_catalog(catalog), pattern.parts if pattern else table)
    except CompactionError as error:
        if not pattern and "/" not in table and "*" not in table:
            error.args = (f"{error} For all the tables of a namespace, write '{table}.*'.",)
        if Path(table).is_dir():
            error.args = (f"{error} For a folder, use compact-directory.",)
        raise
