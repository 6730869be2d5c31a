"""Deletion vectors, as Puffin files hold them."""

import zlib

from pyroaring import BitMap64

from compaction_assets.iceberg import puffin

_VECTOR_MAGIC = bytes.fromhex("d1d33964")
_ROW_POSITION_FIELD_ID = 2147483645


def decode_vector(blob: memoryview, cardinality: int) -> BitMap64:
    body = bytes(blob[4:-4])
    if int.from_bytes(blob[:4]) != len(body) or not body.startswith(_VECTOR_MAGIC):
        raise ValueError("it has no deletion vector where the table says it does")
    if zlib.crc32(body) != int.from_bytes(blob[-4:]):
        raise ValueError("a deletion vector in it fails its checksum")
    positions = BitMap64.deserialize(body[len(_VECTOR_MAGIC) :])
    if len(positions) != cardinality:
        raise ValueError(f"a vector holds {len(positions):,} rows of the {cardinality:,} recorded")
    return positions


def encode_vector(positions: BitMap64) -> bytes:
    positions.run_optimize()
    body = _VECTOR_MAGIC + positions.serialize()
    return len(body).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


def file_of(blob: bytes, data_location: str, cardinality: int) -> bytes:
    description = {
        "type": "deletion-vector-v1",
        "fields": [_ROW_POSITION_FIELD_ID],
        # Both are inherited from the manifest, and the spec asks for -1.
        "snapshot-id": -1,
        "sequence-number": -1,
        "properties": {"referenced-data-file": data_location, "cardinality": str(cardinality)},
    }
    return puffin.file_of([(description, blob)])[0]
