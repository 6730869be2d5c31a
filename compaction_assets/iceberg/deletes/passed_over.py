"""Tell the commit which delete manifests a plan of some partitions did not read.

A delete that names a file applies to it, even if it was filed under another partition. Plans are
made often and must stay cheap, so it is the commit that looks for one in those manifests.
"""

import msgspec

from compaction_assets.iceberg.notes import SharedNotes


class PlanNotes(SharedNotes, frozen=True):
    """Part of a staged record's format. It can also be read as plain `SharedNotes`."""

    passed_over: frozenset[str] = frozenset()
    """The digests of those manifests."""


plan_notes = msgspec.json.Decoder(PlanNotes).decode
