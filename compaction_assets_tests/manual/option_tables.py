"""The reference's tables of options, as the models give them."""

from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from compaction_assets.lake.config import LakeConfig
from compaction_assets.policy import Maintenance, Policy
from compaction_assets.policy.values import as_text

# The page of each model's table, and the heading that the table stands under.
PLACES = {
    Policy: ("docs/reference/options.md", "Compaction"),
    Maintenance: ("docs/reference/options.md", "Maintenance"),
    LakeConfig: ("docs/reference/settings.md", "Keys"),
}


def table_of(model: type[BaseModel]) -> str:
    rows = (
        f"| `{name}` | {_shown(field.default)} | {_escaped(field.description)} |"
        for name, field in model.model_fields.items()
    )
    return "\n".join(["| Name | Default | Meaning |", "|---|---|---|", *rows])


def _shown(default: Any) -> str:
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, timedelta):
        default = as_text(default)
    return "unset" if default in (None, (), [], {}) else f"`{default}`"


def _escaped(description: str) -> str:
    return description.replace("*", r"\*")
