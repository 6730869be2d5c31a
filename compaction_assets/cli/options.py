"""One flag for each field of `Policy`. Values stay text, so that `Policy` alone validates them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import click
from pydantic import BaseModel

from compaction_assets.policy import Duration, Policy, Size

_METAVARS = ((Size, "SIZE"), (Duration, "DURATION"), (int, "N"), (float, "NUMBER"))


def flags_for(model: type[BaseModel]) -> list[click.Option]:
    hints = get_type_hints(model, include_extras=True)
    return [
        _option(name, hints[name], field.default, field.description or "")
        for name, field in model.model_fields.items()
    ]


def policy_from(values: Mapping[str, Any]) -> Policy:
    given = {name: value for name, value in values.items() if value is not None and value != ()}
    return Policy(**given)


def naming_flags(message: str) -> str:
    """Spell the options that an error refuses as they were typed."""
    field = rf"(?:^|(?<=\. ))({'|'.join(Policy.model_fields)})(?= cannot be )"
    return re.sub(field, lambda name: _flag(name[0]), message)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option(name: str, hint: Any, default: Any, description: str) -> click.Option:
    flag = _flag(name)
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
