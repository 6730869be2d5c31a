"""Shorthand for a rival's files in a table of `EVENTS`, partitioned by city or not at all."""

from itertools import count

from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from compaction_assets_tests.kit.avro_files import DATA, EQUALITY_DELETES, POSITION_DELETES
from compaction_assets_tests.kit.lake import EVENTS
from compaction_assets_tests.kit.reference_reader import PATH_FIELD, POSITION_FIELD, LiveFile
from compaction_assets_tests.kit.rival import POSITIONS, Rival

ID, CITY, EXTRA = 1, 2, 3
# With the one column that a test may add.
_FIELDS = (*EVENTS.fields, NestedField(EXTRA, "extra", LongType()))


class EventFiles:
    """They are written and not committed. Ids count up from 0 unless they are given."""

    def __init__(self, rival: Rival) -> None:
        self._rival, self._ids = rival, count()

    def data(self, city, ids=None) -> LiveFile:
        ids = [next(self._ids), next(self._ids)] if ids is None else ids
        return self.write(city, [{ID: id, CITY: city} for id in ids])

    def layout(self, manifests) -> list[list[LiveFile]]:
        """For `Rival.stream`: a data file for each city of each item."""
        with self._rival.pinned():
            return [[self.data(city) for city in cities] for cities in manifests]

    def equality_deletes(self, city, values, column=ID, spec_id=None) -> LiveFile:
        keys = [{column: value} for value in values]
        return self.write(city, keys, EQUALITY_DELETES, spec_id, equality_ids=[column])

    def position_deletes(self, city, *paths, **fields) -> LiveFile:
        """Deletes the first row of each file."""
        rows = [{PATH_FIELD: path, POSITION_FIELD: 0} for path in paths]
        return self.write(city, rows, POSITION_DELETES, **fields)

    def write(self, city, rows, /, content=DATA, spec_id=None, **fields) -> LiveFile:
        """With only the columns that the rows have, whatever the table's schema is by now."""
        schema = Schema(*(f for f in (*_FIELDS, *POSITIONS.fields) if f.field_id in rows[0]))
        with self._rival.pinned():
            table = self._rival.table
            spec = table.spec() if spec_id is None else table.specs()[spec_id]
            partition = (city,) if spec.fields else ()
            return self._rival.write(rows, schema, spec.spec_id, partition, content, **fields)
