"""Where the rival and the reference reader find files. A test on S3 replaces both functions."""

import os
import uuid


def path_of(location: str) -> str:
    return location.removeprefix("file://")


def new_location(metadata, folder: str, suffix: str) -> str:
    os.makedirs(path_of(f"{metadata.location}/{folder}"), exist_ok=True)
    return f"{metadata.location}/{folder}/rival-{uuid.uuid4().hex}{suffix}"
