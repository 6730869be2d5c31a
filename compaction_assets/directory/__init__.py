"""A folder of Parquet files as a target.

    listing ──▶ inventory ──▶ group ──▶ swap
    names       footers,      sources,  under a lock
                by `shapes`   format    and a journal

A partition is a folder, or the files in one that `name_pattern` puts together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike


@dataclass(frozen=True, slots=True)
class Directory:
    """A folder on local disk or S3, with the settings for reaching it.

    >>> Directory("s3://bucket/archive", {"s3.region": "eu-west-1"})
    Directory(path='s3://bucket/archive')
    """

    path: str | PathLike[str]
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Under pyiceberg's names. What they leave out comes from AWS's own variables and files."""
