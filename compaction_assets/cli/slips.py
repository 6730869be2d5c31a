"""Refuse command lines that click would accept, but that cannot be what was meant.

An unset shell variable leaves an option empty, or lets it swallow the next flag, which may be
`--dry-run`. Of an option given twice, click would silently keep the last.
"""

import re
from collections.abc import Sequence

import click

from compaction_assets.policy import Policy

# Word processors turn two hyphens into a dash.
_LIKE_A_FLAG = re.compile(r"--|[-\u2013\u2014][A-Za-z]")
_FLAGS_OF_COMPACT = {f"--{name.replace('_', '-')}" for name in Policy.model_fields}


class CarefulCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, click.Option)]
        if problem := _first_slip(options, args):
            raise click.UsageError(problem, ctx)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            # The nearest flags of its own erase files, so they are not to be suggested.
            if self.name == "maintain" and error.option_name in _FLAGS_OF_COMPACT:
                raise click.UsageError(f"{error.option_name} belongs to compact.", ctx) from error
            raise


def _first_slip(options: Sequence[click.Option], arguments: Sequence[str]) -> str | None:
    by_flag = {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}
    given: dict[click.Option, str] = {}
    words = iter(arguments)
    for word in words:
        if word == "--":
            break
        flag, equals, attached = word.partition("=")
        if (option := by_flag.get(flag)) is None:
            continue
        typed = flag
        if not option.is_flag:
            if (value := attached if equals else next(words, None)) is None:
                break
            if not value.strip():
                return f"{flag} is empty. Give a value or leave it out; is a shell variable unset?"
            if value.partition("=")[0] in by_flag or (not equals and _LIKE_A_FLAG.match(value)):
                return (
                    f"{flag} needs a value, but is followed by {value}, which looks like a flag. "
                    f"Give {flag}=VALUE or leave it out; is a shell variable unset?"
                )
            typed = f"{flag} {value}"
        if not option.multiple and (first := given.setdefault(option, typed)) != typed:
            return f"{first} and {typed} contradict each other. Give only one."
    return None
