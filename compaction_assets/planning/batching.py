"""Pack a directory's group into batches, each of which becomes one file."""

from collections.abc import Sequence

from compaction_assets.model import InputFile
from compaction_assets.planning.fingerprints import is_arranged
from compaction_assets.planning.selection import Rules, pack_smallest_first
from compaction_assets.policy import Policy

UNSPLIT_BYTES = 2**62


def rules_for(policy: Policy, default_bytes: int, arrangement: str) -> Rules:
    """One size is enough, as a batch is about as large as its output."""
    least = 1 if arrangement else 2
    return Rules(
        target_bytes=policy.target_file_size or policy.max_group_size or default_bytes,
        max_group_bytes=policy.max_group_size or policy.target_file_size or default_bytes,
        min_input_files=policy.min_input_files
        if "min_input_files" in policy.model_fields_set
        else least,
        rewrite_all=policy.rewrite_all,
        arrangement=arrangement,
    )


def split_bytes(rules: Rules, policy: Policy) -> int:
    """The size at which a batch's output is cut."""
    is_split = policy.deduplicate_by or rules.target_bytes < rules.max_group_bytes
    return rules.target_bytes if is_split else UNSPLIT_BYTES


def choose_batches(
    files: Sequence[InputFile], rules: Rules, policy: Policy
) -> tuple[list[list[InputFile]], str]:
    """The batches to rewrite, with files in the order given, and why those or none."""
    if policy.deduplicate_by:
        batches = [list(files)]
    else:
        batches = pack_smallest_first(files, rules.max_group_bytes, policy.max_columns)
    # Files with no rows give no output, and their schema may be all that a reader has.
    batches = [batch for batch in batches if any(file.rows for file in batch)]

    def gains(batch: Sequence[InputFile]) -> bool:
        is_unarranged = bool(rules.arrangement) and not is_arranged(batch[0], rules)
        return len(batch) > 1 or rules.rewrite_all or is_unarranged

    def needs_name(file: InputFile) -> bool:
        return file.is_whole or (not file.is_part and file.size_bytes <= rules.max_group_bytes)

    count = sum(len(batch) for batch in batches if gains(batch))
    if not count:
        return [], _why_none(files)
    if count < rules.min_input_files and not rules.rewrite_all:
        return [], f"only {count} files to merge; min_input_files is {rules.min_input_files}"
    place = {file.location: position for position, file in enumerate(files)}
    chosen = [
        sorted(batch, key=lambda file: place[file.location])
        for batch in batches
        if gains(batch) or needs_name(batch[0])
    ]
    return chosen, "its files can be merged" if count > len(chosen) else "its files need rewriting"


def _why_none(files: Sequence[InputFile]) -> str:
    if len(files) == 1:
        return "only 1 file"
    if not any(file.rows for file in files):
        return "its files have no rows"
    return "no two of its files fit in one batch"
