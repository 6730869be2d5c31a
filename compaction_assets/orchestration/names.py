"""Spell any name so that Dagster accepts it. Users' history hangs on these: never change them."""

import hashlib
import re
import unicodedata

import dagster as dg


def key_part(text: str) -> str:
    """One part of an asset key."""
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _respelled(text)


def node_name(*parts: str) -> str:
    """A name for an op, job or sensor. Different parts give different names."""
    # Two underscores join the parts, so a part that could be taken for a joint is respelled too.
    plain = re.compile(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*")
    return "__".join(part if plain.fullmatch(part) else _respelled(part) for part in parts)


def op_name(key: dg.AssetKey) -> str:
    return node_name(*key.path)


def as_markdown(text: str) -> str:
    """Text that Markdown shows as it is. In a code span, not even a bare URL becomes a link."""
    fence = "`" * (max(map(len, re.findall(r"`+", text)), default=0) + 1)
    line = " ".join(text.splitlines())
    # The asset list shows Markdown raw, so pad only where the span needs it.
    pad = "" if line and line == line.strip("` ") else " "
    return f"{fence}{pad}{line}{pad}{fence}"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _respelled(text: str) -> str:
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    return "_".join([*re.findall(r"[A-Za-z0-9]+", letters), digest(text)[:8]])
