"""`console` blocks: commands after a `$`, each followed by what it prints."""

import re
from collections.abc import Sequence

from compaction_assets_tests.manual.pages import IS_UPDATING, ROOT, examples_in

_VARYING = {
    r"\d[\d,.]* ?(?:B|[KMGT]iB)\b": "SIZE",
    r"(?<=SIZE) +(\d+) +[\d,]+\.\d\b": r" \1 PRIORITY",
    r"\d{4}-\d\d-\d\dT[\d:]+Z|[\d.]+ s\b": "TIME",
    r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|\d{12,}": "ID",
    r"\d+ file groups? at once": "AS MANY AS THERE ARE CORES",
    # Columns are as wide as the sizes in them.
    r"─+": "─",
    r" +": " ",
}


def steps_in(block: str) -> list[tuple[str, str]]:
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)


def steps_of(page: str) -> list[tuple[str, str]]:
    blocks = (each.text for each in examples_in(page) if each.language == "console")
    return [step for block in blocks for step in steps_in(block)]


def masked(output: str) -> list[str]:
    for varying, mask in _VARYING.items():
        output = re.sub(varying, mask, output)
    return [line.strip() for line in output.splitlines()]


def assert_shows(page: str, outputs: Sequence[str]) -> None:
    """`outputs` are what the page's commands really printed, in order."""
    if IS_UPDATING:
        _update(page, outputs)
    for (command, shown), real in zip(steps_of(page), outputs, strict=True):
        assert masked(shown) == masked(real), f"{page} is out of date. {command} prints:\n{real}"


def _update(page: str, outputs: Sequence[str]) -> None:
    remaining = iter(outputs)

    def step(command: str, shown: str) -> str:
        real = re.sub(r" +$", "", next(remaining), flags=re.M)
        return f"$ {command}\n{shown if masked(shown) == masked(real) else real}"

    def block(found: re.Match[str]) -> str:
        return "".join(step(*each) for each in steps_in(found[0]))

    file = ROOT / page
    file.write_text(re.sub(r"(?<=```console\n).*?(?=```)", block, file.read_text(), flags=re.S))
