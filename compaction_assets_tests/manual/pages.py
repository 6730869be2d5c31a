"""The examples in the README and the docs."""

import os
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md")),
]
TUTORIAL = "docs/tutorial.md"
IS_UPDATING = os.environ.get("COMPACTION_UPDATE_MANUAL") == "1"
"""Whether the tests write real output and the models' tables into the pages before they compare."""


class Example(NamedTuple):
    page: str
    language: str
    text: str


def examples_in(page: str) -> list[Example]:
    """A block with no language is a formula or a diagram."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    return [Example(page, language, text) for language, text in blocks if language]


def example(page: str, language: str, holding: str) -> str:
    (text,) = (
        each.text
        for each in examples_in(page)
        if each.language == language and holding in each.text
    )
    return text
