"""How a command ends: exit codes, and one message for whatever went wrong."""

from dataclasses import dataclass
from enum import IntEnum

import click

from compaction_assets.cli.options import naming_flags
from compaction_assets.errors import (
    CommitConflictError,
    CommitOutcomeUnknownError,
    CompactionError,
    InvalidPolicyError,
    describe,
)


class Exit(IntEnum):
    """Scripts depend on the numbers, and on the names, which `--json` prints in lower case."""

    DONE = 0
    FAILED = 1
    USAGE = 2
    CONFLICT = 3
    OUTCOME_UNKNOWN = 4
    INTERRUPTED = 130


class SettingsError(InvalidPolicyError):
    """In a file, whose keys are not to be spelled as flags."""


@dataclass(frozen=True, slots=True)
class Failure:
    code: Exit
    message: str


def explain(error: BaseException, *, is_directory: bool = False) -> Failure:
    match error:
        case click.Abort() | KeyboardInterrupt() if is_directory:
            return Failure(
                Exit.INTERRUPTED,
                "Interrupted. No row was lost, but if a swap was under way, some may show twice. "
                "Run the command again to end it.",
            )
        case click.Abort() | KeyboardInterrupt():
            return Failure(
                Exit.INTERRUPTED,
                "Interrupted. A commit that was already sent may have landed; nothing else "
                "changed the data. It is safe to run the command again.",
            )
        case click.UsageError():
            hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
            message = error.format_message()
            if getattr(error, "option_name", None) == "--dry-run":
                message = "There is no --dry-run here. The command plan changes nothing"
            elif "extra argument" in message and error.ctx and error.ctx.params.get("expire"):
                message += ". An age goes with --expire-older-than"
            return Failure(Exit.USAGE, message + ("" if message[-1] in ".?" else ".") + hint)
        case SettingsError():
            return Failure(Exit.USAGE, str(error))
        case InvalidPolicyError():
            return Failure(Exit.USAGE, naming_flags(str(error)))
        case CommitConflictError():
            return Failure(Exit.CONFLICT, naming_flags(str(error)))
        case CommitOutcomeUnknownError():
            return Failure(Exit.OUTCOME_UNKNOWN, str(error))
        case CompactionError():
            return Failure(Exit.FAILED, naming_flags(str(error)))
    # pyiceberg reads its settings as it is imported, with a parser that nothing else here uses.
    if any(kind.__module__.startswith("strictyaml") for kind in type(error).__mro__):
        return Failure(Exit.USAGE, f"Cannot read .pyiceberg.yaml: {describe(error)}. Correct it.")
    return Failure(
        Exit.FAILED,
        f"Unexpected {type(error).__name__}: {describe(error)}. "
        "Run the command again with PYTHONDEVMODE=1 for a traceback, and please report it.",
    )
