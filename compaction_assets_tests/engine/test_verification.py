"""A wrong output is named, removed and never committed."""

import math
import os

import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets import CompactionError, Policy, compact
from compaction_assets.parquet.write.encoder import Encoder
from compaction_assets.parquet.write.output_file import OutputFile
from compaction_assets_tests.kit.lake import local

CONTENT = Policy(rewrite_all=True, verify="content")
POINT = t.StructType(t.NestedField(2, "y", t.LongType()))
LIST = t.ListType(2, t.LongType(), element_required=False)
MAP = t.MapType(2, t.LongType(), 3, t.DoubleType(), value_required=False)


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        (t.LongType(), [1, 2], [2, 1]),
        (t.LongType(), [1, None], [1, 0]),
        (t.DoubleType(), [math.nan, 0.0], [math.nan, -0.0]),
        (t.FloatType(), [math.nan], [None]),
        (t.StringType(), ["a", "bc"], ["ab", "c"]),
        (POINT, [None], [{"y": None}]),
        (LIST, [None], [[]]),
        (LIST, [[1], [2, 3]], [[1, 2], [3]]),
        (MAP, [[(1, math.nan), (2, 1.0)]], [[(1, math.nan), (2, 2.0)]]),
    ],
    ids=repr,
)
def test_verifying_content_stops_a_wrong_output_and_passes_a_right_one(
    lake, monkeypatch, kind, right, wrong
):
    table = lake.create(Schema(t.NestedField(1, "x", kind)))
    lake.append(table, [{"x": right}])
    encode = Encoder.encode

    def encode_wrongly(self, arrays, **options):
        return encode(self, {0: pa.array(wrong, self.fields[0].type)}, **options)

    with monkeypatch.context() as patch, lake.unchanged(table):
        patch.setattr(Encoder, "encode", encode_wrongly)
        with pytest.raises(CompactionError, match=r"/data/\S+\.parquet .* differs .* column 1"):
            compact(table, CONTENT)

    assert compact(table, CONTENT).snapshot_id


def test_verifying_content_names_the_one_wrong_file_among_several(lake, monkeypatch):
    table = lake.create(Schema(t.NestedField(1, "x", t.LongType())))
    lake.append(table, [{"x": [hash((n, 1)) for n in range(3000)]}])
    close, spoiled = OutputFile.close, []

    def close_and_spoil_the_second(self):
        spoiled.append(written := close(self))
        if len(spoiled) == 2:
            with local(written.location).open("r+b") as file:
                file.seek(1000)
                file.write(b"spoiled")
        return written

    monkeypatch.setattr(OutputFile, "close", close_and_spoil_the_second)

    with lake.unchanged(table), pytest.raises(CompactionError, match="failed its check") as caught:
        compact(table, Policy(rewrite_all=True, verify="content", target_file_size=8000))

    assert len(spoiled) > 2
    assert spoiled[1].location in str(caught.value)


def test_an_output_that_storage_cut_short_is_caught_by_default(lake, monkeypatch):
    table, close = lake.fragmented(), OutputFile.close

    def close_and_cut(self):
        written = close(self)
        os.truncate(local(written.location), written.size_bytes - 1)
        return written

    monkeypatch.setattr(OutputFile, "close", close_and_cut)

    with lake.unchanged(table), pytest.raises(CompactionError, match="cut off"):
        compact(table)
