"""The commands. Each imports what it needs when it runs, which keeps `--help` quick."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compaction_assets.cli import documents, messages
from compaction_assets.cli.failures import Exit, explain
from compaction_assets.cli.options import flags_for, policy_from
from compaction_assets.policy import Policy

if TYPE_CHECKING:
    from pyiceberg.table import Table

logger = logging.getLogger(__name__)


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
        failure = explain(error)
        messages.say("Error", failure.message)
        # Not the parsed flag: the parsing may be what failed.
        if "--json" in arguments:
            documents.print_failure(failure)
        return failure.code


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="compaction-assets", message="%(prog)s %(version)s")
def program() -> None:
    """Compact Apache Iceberg tables while writers are running."""


def _table_command(function: Callable[..., Exit]) -> click.Command:
    parameters = [
        click.Argument(["table"]),
        click.Option(
            ["--catalog"],
            default="default",
            metavar="NAME",
            help="A catalog in .pyiceberg.yaml or the environment. Default: default.",
        ),
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
        *flags_for(Policy),
    ]
    return program.command(params=parameters)(function)


@_table_command
def plan(table: str, catalog: str, as_json: bool, **options: Any) -> Exit:
    """Show what compacting TABLE would do, and change nothing.

    TABLE is namespace.table.
    """
    policy = policy_from(options)
    from compaction_assets.pipeline import api

    planned = api.plan(_load(catalog, table), policy)
    if as_json:
        documents.print_json(planned)
    else:
        from compaction_assets.cli.terminal import print_plan

        print_plan(planned)
    return Exit.DONE


@_table_command
def compact(table: str, catalog: str, as_json: bool, **options: Any) -> Exit:
    """Rewrite the badly sized files of TABLE, and commit.

    TABLE is namespace.table. Exit codes: 0 done, 1 failed, 2 bad usage, 3 conflict, 4 the commit's
    outcome is unknown, 130 interrupted.
    """
    policy = policy_from(options)
    from compaction_assets.iceberg.table import IcebergTarget
    from compaction_assets.pipeline.api import compact_target

    with ExitStack() as stack:
        follow = None
        if sys.stderr.isatty():
            from compaction_assets.cli.progress import progress_bar

            follow = stack.enter_context(progress_bar())
        report = compact_target(IcebergTarget(_load(catalog, table), policy), policy, follow)
    for warning in report.warnings:
        logger.warning("%s", warning)
    if as_json:
        documents.print_json(report)
    else:
        from compaction_assets.cli.terminal import print_report

        print_report(report)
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
    """Build a fragmented table, and watch Dagster compact it."""
    from compaction_assets.cli.demo import run_demo
    from compaction_assets.cli.demo_lake import lake_folder

    run_demo((folder or lake_folder()).absolute(), port, open_browser=not no_browser)
    return Exit.DONE


def _load(catalog: str, table: str) -> "Table":
    from compaction_assets.iceberg.catalogs import load_table, open_catalog

    return load_table(open_catalog(catalog), table)
