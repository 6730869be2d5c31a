"""Make the second run idle, whatever sizes the outputs came out at.

Outputs can be candidates again: groups under a tight `max_group_size` shrink, or a few huge rows
miss the size band. So each output's name or footer has a fingerprint: a digest of the sizing rules
and of the candidates that its plan left alone. A later plan that finds just those outputs and those
other candidates knows that nothing has happened since. If rows are sorted, it also says how.

Tables keep these digests, so the text that goes into them must never change.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from compaction_assets.model import InputFile
from compaction_assets.planning.rules import Rules
from compaction_assets.policy import Policy

_FINGERPRINT = re.compile(r"-(c[0-9a-f]{12}(?:a[0-9a-f]{12})?)\.parquet$")


def signature(policy: Policy, order: str) -> str:
    """Differs whenever the order of rows does. Empty where they keep theirs."""
    if policy.strategy == "binpack" and not policy.deduplicate_by:
        return ""
    return f"{policy.strategy} {order} {policy.deduplicate_by} {policy.latest_by}"


def fingerprint_for(left_alone: Iterable[InputFile], rules: Rules) -> str:
    return _fingerprint(sum(_digest(file.location) for file in left_alone), rules)


def layer_of(file: InputFile, rules: Rules) -> str:
    """Shared by the files that one run put in this order. Any other file is a layer of its own."""
    fingerprint = _fingerprint_of(file)
    return (
        fingerprint
        if fingerprint and fingerprint.endswith(_arrangement_fingerprint(rules))
        else file.location
    )


def is_output(location: str) -> bool:
    return bool(_FINGERPRINT.search(location))


def is_arranged(file: InputFile, rules: Rules) -> bool:
    return layer_of(file, rules) != file.location


def is_unchanged(candidates: Sequence[InputFile], rules: Rules) -> bool:
    by_fingerprint: dict[str, int] = defaultdict(int)
    for file in candidates:
        if found := _fingerprint_of(file):
            by_fingerprint[found] += _digest(file.location)
    if not by_fingerprint:
        return False
    total = sum(_digest(file.location) for file in candidates)
    return any(
        _fingerprint(total - own, rules) == fingerprint
        for fingerprint, own in by_fingerprint.items()
    )


def _fingerprint(digest_of_files: int, rules: Rules) -> str:
    sizing = f"{rules.target_bytes} {rules.max_group_bytes} {rules.min_input_files}"
    if rules.min_file_bytes or rules.max_file_bytes:
        sizing += f" {rules.min_file_bytes} {rules.max_file_bytes}"
    return f"c{_digest(f'{sizing} {digest_of_files}'):012x}{_arrangement_fingerprint(rules)}"


def _arrangement_fingerprint(rules: Rules) -> str:
    return f"a{_digest(rules.arrangement):012x}" if rules.arrangement else ""


def _fingerprint_of(file: InputFile) -> str | None:
    return file.fingerprint or (found[1] if (found := _FINGERPRINT.search(file.location)) else None)


def _digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=6).digest())
