from typing import Literal

import click
import pytest
from pydantic import BaseModel, Field

from compaction_assets.cli.options import flags_for, naming_flags
from compaction_assets.policy import ONLY_FOR, Policy
from compaction_assets.policy.values import Size, Text


def test_every_policy_field_is_a_described_flag(cli):
    table, directory = (cli(command, "--help").out for command in ("compact", "compact-directory"))

    for name, field in Policy.model_fields.items():
        help_text = "".join((directory if name in ONLY_FOR["directory"] else table).split())
        assert f"--{name.replace('_', '-')}" in help_text
        assert "".join(naming_flags(field.description).split()) in help_text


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


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "Give deduplicate_by and latest_by together.",
            "Give --deduplicate-by and --latest-by together.",
        ),
        (
            "where cannot be 'a sort_by b': see where it is",
            "--where cannot be 'a sort_by b': see where it is",
        ),
        (
            "Give expire, remove_orphans or rewrite_manifests.",
            "Give --expire, --remove-orphans or --rewrite-manifests.",
        ),
        ("Cannot read /data/max_columns or db.sort_by, or sort_by.parquet", None),
    ],
)
def test_messages_name_flags_and_leave_the_users_text_alone(message, expected):
    assert naming_flags(message) == (expected or message)
