import io

import fastavro
import pytest

from compaction_assets.iceberg.manifests.avro_encoding import encoder_for

FIXED = {"type": "fixed", "name": "pair", "size": 2}
RECORD = {"type": "record", "name": "r", "fields": [{"name": "a", "type": ["null", "int"]}]}


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ("boolean", [True, False]),
        ("int", [0, -1, 63, 64, -64, -65, 2**31 - 1, -(2**31)]),
        ("long", [2**63 - 1, -(2**63)]),
        ("float", [-0.0, 1.5, float("inf"), float("nan")]),
        ("double", [-0.0, 0.1, float("nan")]),
        ("string", ["", "São" * 100]),
        (["null", "bytes"], [None, b"", b"\x00"]),
        ({"type": "int", "logicalType": "date"}, [-719_162, 2**31 - 1]),
        (FIXED, [b"ab"]),
        ({"type": "array", "items": RECORD}, [[], [{"a": 0}, {"a": None}, {}] * 30]),
    ],
)
def test_bytes_are_those_of_another_encoder(schema, values):
    for value in values:
        expected = io.BytesIO()
        fastavro.schemaless_writer(expected, schema, value)
        assert encoder_for(schema)(value) == expected.getvalue()


@pytest.mark.parametrize(
    ("schema", "value"),
    [("int", 2**31), ("long", 2**63), ("long", None), ("bytes", "a"), (FIXED, b"abc")],
)
def test_a_value_that_does_not_fit_is_refused(schema, value):
    with pytest.raises((ValueError, TypeError)):
        encoder_for(schema)(value)
