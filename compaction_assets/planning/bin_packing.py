"""The planner for directories: pack a partition into file groups that each become one file."""

from collections.abc import Container, Sequence

from compaction_assets.model import Choice, InputFile
from compaction_assets.planning.fingerprints import fingerprint_for, is_arranged, is_unchanged
from compaction_assets.planning.rules import (
    AWAITING_COMMIT,
    UNCHANGED,
    Rules,
    once_quiet,
    pack_smallest_first,
)
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import ResolvedPolicy
from compaction_assets.report import format_size

_UNSPLIT_BYTES = 2**62


def choose(
    files: Sequence[InputFile],
    rules: Rules,
    held: Container[str],
    policy: ResolvedPolicy,
    now: float,
) -> Choice:
    usable = [file for file in files if not file.refusal]
    if any(file.location in held for file in usable):
        return Choice(AWAITING_COMMIT)
    if not usable:
        return Choice("none of its files can be used")
    groups, reason = _choose_groups(usable, rules, policy)
    if not groups:
        return Choice(reason)
    groups = [group for group in groups if rules.rewrite_all or not _is_settled(group, rules)]
    if not groups or (not rules.rewrite_all and is_unchanged(usable, rules)):
        return Choice(UNCHANGED)
    chosen = {file.location for group in groups for file in group}
    fingerprint = fingerprint_for((file for file in usable if file.location not in chosen), rules)
    is_split = policy.deduplicate_by or rules.target_bytes < rules.max_group_bytes
    cut_bytes = rules.target_bytes if is_split else _UNSPLIT_BYTES
    return once_quiet(Choice(reason, groups, fingerprint, cut_bytes), files, policy, now)


def _choose_groups(
    files: Sequence[InputFile], rules: Rules, policy: Policy
) -> tuple[list[list[InputFile]], str]:
    """The groups to rewrite, with files in the order given, and why those or none."""
    if policy.deduplicate_by:
        groups = [list(files)]
    else:
        groups = pack_smallest_first(files, rules.max_group_bytes, policy.max_columns)
    # Files with no rows give no output, and their schema may be all that a reader has.
    groups = [group for group in groups if any(file.rows for file in group)]

    def is_worthwhile(group: Sequence[InputFile]) -> bool:
        is_unarranged = bool(rules.arrangement) and not is_arranged(group[0], rules)
        return len(group) > 1 or rules.rewrite_all or is_unarranged

    def needs_name(file: InputFile) -> bool:
        return file.is_whole or (not file.is_part and file.size_bytes <= rules.max_group_bytes)

    count = sum(len(group) for group in groups if is_worthwhile(group))
    if not count:
        return [], _why_none(files, rules)
    if count < rules.min_input_files and not rules.rewrite_all:
        return [], f"only {count} files to merge; min_input_files is {rules.min_input_files}"
    place = {file.location: position for position, file in enumerate(files)}
    chosen = [
        sorted(group, key=lambda file: place[file.location])
        for group in groups
        if is_worthwhile(group) or needs_name(group[0])
    ]
    return chosen, "its files can be merged" if count > len(chosen) else "its files need rewriting"


def _is_settled(group: Sequence[InputFile], rules: Rules) -> bool:
    """One group's well-cut outputs. Their fingerprint cannot tell, if another group failed."""
    return (
        len(group) > 1
        and all(file.group_id and file.group_id == group[0].group_id for file in group)
        and sum(map(rules.is_small, group)) <= 1
        and not any(map(rules.is_oversized, group))
        and (not rules.arrangement or is_arranged(group[0], rules))
        and rules.target_bytes < rules.max_group_bytes
    )


def _why_none(files: Sequence[InputFile], rules: Rules) -> str:
    if len(files) == 1:
        return "only 1 file"
    if not any(file.rows for file in files):
        return "its files have no rows"
    if sum(sorted(file.size_bytes for file in files)[:2]) <= rules.max_group_bytes:
        return "merging its files would give more columns than max_columns"
    return (
        f"no two of its files fit in max_group_size, which is {format_size(rules.max_group_bytes)}"
    )
