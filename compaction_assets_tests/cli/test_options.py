from typing import Literal

import click
from pydantic import BaseModel, Field

from compaction_assets.cli.options import flags_for
from compaction_assets.policy import ONLY_FOR, Policy, Size, Text


def test_every_policy_field_is_a_described_flag(cli):
    table, directory = (cli(command, "--help").out for command in ("compact", "compact-directory"))

    for name, field in Policy.model_fields.items():
        help_text = "".join((directory if name in ONLY_FOR["directory"] else table).split())
        assert f"--{name.replace('_', '-')}" in help_text
        assert "".join(field.description.split()) in help_text


def test_flags_follow_the_types_of_fields():
    class Model(BaseModel):
        copy_pages: bool = True
        memory_budget: Size = 100
        strategy: Literal["binpack", "sort"] = "binpack"
        sort_by: tuple[Text, ...] | None = Field(default=None)

    command = click.Command("model", params=flags_for(Model))
    context = command.make_context("model", ["--no-copy-pages", "--sort-by=a", "--sort-by=b desc"])

    assert context.params == {
        "copy_pages": False,
        "memory_budget": None,
        "strategy": None,
        "sort_by": ("a", "b desc"),
    }
    assert "--memory-budget SIZE" in context.get_help()
    assert "--strategy [binpack|sort]" in context.get_help()
