"""The planner for tables: rewrite the files of a partition that lie outside a size band.

The size band and the thresholds are Iceberg Java's. One rule is added: a large file is not
rewritten to absorb a few small ones.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from compaction_assets.model import Choice, InputFile
from compaction_assets.planning.fingerprints import fingerprint_for, is_unchanged
from compaction_assets.planning.layers import to_merge
from compaction_assets.planning.rules import (
    AWAITING_COMMIT,
    UNCHANGED,
    Rules,
    once_quiet,
    pack_smallest_first,
)
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import ResolvedPolicy
from compaction_assets.report import format_count

# Over 1,000 equal appends, compacted after every 10, this writes each byte 4.4 times where a
# plain size band writes it 18 times. At 1.0, two files of nearly equal size would never merge.
_OUTWEIGHS = 1.25
_FEW_DELETES = ", and deleted rows are under delete_ratio_threshold"


def choose(
    files: Sequence[InputFile],
    rules: Rules,
    held: Container[str],
    policy: ResolvedPolicy,
    now: float,
) -> Choice:
    refusals = list(dict.fromkeys(file.refusal for file in files if file.refusal))
    usable = [file for file in files if not file.refusal]
    free = [file for file in usable if file.location not in held]
    if len(free) < len(usable):
        refusals.append(f"{len(usable) - len(free)} of {AWAITING_COMMIT}")

    def because(reason: str) -> str:
        return "; ".join([reason, *refusals] if free else refusals)

    if policy.strategy != "binpack":
        well_sized = [file for file in free if not rules.is_candidate(file)]
        due = choose_groups(list(filter(rules.is_candidate, free)), rules)
        incoming = [file for group in due for file in group]
        overlapping = to_merge(well_sized, incoming, rules, policy.max_overlap_depth)
        rules = replace(rules, badly_clustered=overlapping)
    if policy.deduplicate_by and refusals:
        return Choice("; ".join(["deduplication needs all of its files", *refusals]))
    candidates = free if policy.deduplicate_by else list(filter(rules.is_candidate, free))
    groups = [free] if policy.deduplicate_by else choose_groups(candidates, rules)
    if not groups:
        deletes = _FEW_DELETES if any(file.deleted_rows for file in free) else ""
        return Choice(because(_why_no_group(candidates, rules) + deletes))
    # Where order matters, outputs can make candidates of their neighbours.
    watched = free if rules.arrangement else candidates
    is_urgent = any(rules.has_many_deletes(file) or file.is_foreign for file in candidates)
    if not (rules.rewrite_all or is_urgent) and is_unchanged(watched, rules):
        return Choice(because(UNCHANGED))

    chosen = {file.location for group in groups for file in group}
    fingerprint = fingerprint_for((file for file in watched if file.location not in chosen), rules)
    cause = _cause([file for file in free if file.location in chosen], rules, policy)
    choice = once_quiet(Choice(cause, groups, fingerprint, rules.target_bytes), files, policy, now)
    return replace(choice, reason=because(choice.reason))


def choose_groups(candidates: Sequence[InputFile], rules: Rules) -> list[list[InputFile]]:
    """The groups worth rewriting. Each lists its files in the order they were given in."""
    groups = pack_smallest_first(candidates, rules.max_group_bytes)
    if not rules.rewrite_all:
        groups = [_without_heavyweights(group, rules) for group in groups]
        groups = [group for group in groups if _is_worthwhile(group, rules)]
    age = {file.location: position for position, file in enumerate(candidates)}
    return [sorted(group, key=lambda file: age[file.location]) for group in groups]


def _why_no_group(candidates: Sequence[InputFile], rules: Rules) -> str:
    count = len(candidates)
    if count == 0:
        return "files are well sized"
    if count == 1:
        return "only 1 small file"
    if count < rules.min_input_files:
        return f"only {count} small files; min_input_files is {rules.min_input_files}"
    if sum(file.size_bytes for file in candidates) > rules.max_group_bytes:
        return f"too few of its {count} small files fit under max_group_size"
    return "merging would mostly rewrite one larger file, so it waits for more small ones"


def _without_heavyweights(ascending: list[InputFile], rules: Rules) -> list[InputFile]:
    needed = [file for file in ascending if rules.needs_rewriting_alone(file)]
    optional = [file for file in ascending if not rules.needs_rewriting_alone(file)]
    total = sum(file.size_bytes for file in ascending)
    while optional and optional[-1].size_bytes > _OUTWEIGHS * (total - optional[-1].size_bytes):
        total -= optional.pop().size_bytes
    return optional + needed


def _is_worthwhile(group: list[InputFile], rules: Rules) -> bool:
    enough_files = len(group) >= rules.min_input_files
    enough_bytes = sum(file.size_bytes for file in group) > rules.target_bytes
    return (len(group) > 1 and (enough_files or enough_bytes)) or any(
        map(rules.needs_rewriting_alone, group)
    )


def _cause(chosen: Sequence[InputFile], rules: Rules, policy: Policy) -> str:
    if rules.rewrite_all or policy.deduplicate_by:
        return "rewrite_all is set" if rules.rewrite_all else "it may hold duplicates"
    causes = Counter(
        "with rows deleted longer ago than purge_deletes_older_than"
        if file.needs_purge
        else "to convert from ORC or Avro"
        if file.is_foreign
        else "with many deletes"
        if rules.has_many_deletes(file)
        else "with overlapping sort keys"
        if file.location in rules.badly_clustered
        else f"too {'small' if rules.is_small(file) else 'large'}"
        for file in chosen
    )
    return " and ".join(f"{format_count(n, 'file')} {why}" for why, n in causes.most_common())
