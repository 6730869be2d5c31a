"""One flag for each field of `Policy`. Values stay text, so that `Policy` alone validates them."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import click
from pydantic import BaseModel

from compaction_assets.policy import ONLY_FOR, Maintenance, Policy
from compaction_assets.policy.values import Age, Duration, Size, as_flag

_METAVARS = ((Size, "SIZE"), (Duration, "DURATION"), (Age, "AGE"), (int, "N"), (float, "NUMBER"))

CATALOG = click.Option(
    ["--catalog"],
    default="default",
    metavar="NAME",
    help="A catalog in .pyiceberg.yaml or the environment. Default: default.",
)
CONFIG = click.Option(["--config"], metavar="FILE", help="The lake's settings, in YAML.")
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object.")

# Where a directory has other defaults than a table.
_DIRECTORY_HELP = {
    "target_file_size": "Cut outputs at this size. Default: one file for each file group.",
    "min_input_files": "Files to merge that make a partition worth rewriting. Default: 2.",
    "max_group_size": "Cap on a file group's bytes on disk. Default: --target-file-size, or 200MB.",
    "partial_progress": "Swap partitions in as the work goes on. A file group that fails then "
    "costs only itself.",
    "max_commits": "Most rounds of swaps under --partial-progress; 0 counts as 1. Default: 10.",
    "verify": "The check before a swap. content reads every row back and compares it. "
    "Default: counts.",
    "sort_by": "Columns that sort and zorder order rows by, such as 'city, id desc'.",
}


def flags_for(model: type[BaseModel], without: Container[str] = ()) -> list[click.Option]:
    hints = get_type_hints(model, include_extras=True)
    return [
        _option(name, hints[name], field.default, naming_flags(field.description or ""))
        for name, field in model.model_fields.items()
        if name not in without
    ]


def directory_flags() -> list[click.Option]:
    flags = flags_for(Policy, without=ONLY_FOR["table"])
    for flag in flags:
        flag.help = _DIRECTORY_HELP.get(str(flag.name), flag.help)
    return flags


def policy_from(values: Mapping[str, Any]) -> Policy:
    return Policy(**given_for(Policy, values))


def given_for(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    own = ((name, values.get(name)) for name in model.model_fields)
    return {name: value for name, value in own if value is not None and value != ()}


def naming_flags(message: str) -> str:
    """Spell options as they are typed here. Quoted text, paths and plain words stay as they are."""
    names = [*Policy.model_fields, *Maintenance.model_fields]
    unmistakable = "|".join(name for name in names if "_" in name)
    option = rf"(?:{unmistakable})(?=[.,;:]?(?: |$))|(?:{'|'.join(names)})(?= cannot be |, remove_)"
    message = message.replace("turn keep_checkpoints off", "give --no-keep-checkpoints")
    message = re.sub(
        r"(?<!\S)repartition(?= would | is refused| cannot )", "--repartition", message
    )
    message = message.replace("with copy_pages off", "with --no-copy-pages")
    quoted_or_option = rf"(?<!\w)'[^']*'|(?<!\S)({option})"
    return re.sub(
        quoted_or_option, lambda found: as_flag(found[1]) if found[1] else found[0], message
    )


def _option(name: str, hint: Any, default: Any, description: str) -> click.Option:
    flag = as_flag(name)
    parts = list(_parts(hint))
    if bool in parts:
        if default is not False:
            flag = f"{flag}/--no-{flag.removeprefix('--')}"
        if default is True:
            description += " Default: on."
        return click.Option([flag], is_flag=True, default=None, help=description)

    repeats = any(get_origin(part) in (list, tuple, Sequence) for part in parts)
    if repeats:
        description += " Repeat it to give several."
    if isinstance(default, str | int | float):
        description += f" Default: {default}."
    return click.Option([flag], metavar=_metavar(parts), multiple=repeats, help=description)


def _parts(hint: Any) -> Iterator[Any]:
    """A type and all that it wraps, outermost first."""
    yield hint
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        for argument in arguments:
            if argument is not NoneType:
                yield from _parts(argument)
    elif origin in (Annotated, list, tuple, Sequence):
        yield from _parts(arguments[0])


def _metavar(parts: Sequence[Any]) -> str:
    for part in parts:
        if get_origin(part) is Literal:
            return f"[{'|'.join(map(str, get_args(part)))}]"
    return next((name for kind, name in _METAVARS if kind in parts), "TEXT")
