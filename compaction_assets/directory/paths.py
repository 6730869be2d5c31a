"""Refuse a path that is what a shell leaves of one when a variable is not set."""

import re

from compaction_assets.errors import InvalidPolicyError

_NOTHING = re.compile(r"\s*(file:(//)?)?\s*", re.IGNORECASE)
_WHOLE_DISK = re.compile(r"(file:)?/[/\s]*", re.IGNORECASE)
_NO_BUCKET = re.compile(r"s3[an]?://\s*(/.*)?", re.DOTALL)


def check(path: str) -> None:
    if _NOTHING.fullmatch(path):
        fault, remedy = "is empty", "Give '.' for the current folder."
    elif _WHOLE_DISK.fullmatch(path):
        fault, remedy = "is the whole file system", "Give the folder that holds the files."
    elif _NO_BUCKET.fullmatch(path):
        fault, remedy = "has no bucket", "Give it as s3://bucket/prefix."
    else:
        return
    raise InvalidPolicyError(
        f"The directory's path {fault} ({path!r}). Is a variable in it not set? {remedy}"
    )
