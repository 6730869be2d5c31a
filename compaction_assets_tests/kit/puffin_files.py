"""Deletion vectors in Puffin files, by the Puffin spec and with none of the product's code."""

import json
import struct
import zlib

from pyroaring import BitMap

_FILE_MAGIC, _VECTOR_MAGIC = b"PFA1", bytes.fromhex("d1d33964")


def encode(positions_by_file: dict) -> tuple[bytes, list[dict]]:
    """A whole file, and for each vector the fields of its manifest entry."""
    content, blobs, fields = _FILE_MAGIC, [], []
    for location, positions in positions_by_file.items():
        body = _VECTOR_MAGIC + struct.pack("<qI", 1, 0) + BitMap(positions).serialize()
        blob = struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))
        about = {"referenced-data-file": location, "cardinality": str(len(positions))}
        blobs.append(
            {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
            | {"offset": len(content), "length": len(blob), "properties": about}
        )
        fields.append(
            {"referenced_data_file": location, "record_count": len(positions)}
            | {"content_offset": len(content), "content_size_in_bytes": len(blob)}
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    return content + _FILE_MAGIC + footer + struct.pack("<ii", len(footer), 0) + _FILE_MAGIC, fields


def decode(content: bytes, entry: dict) -> frozenset[int]:
    """The positions of one vector. The file's footer must agree with the manifest entry."""
    offset, size = entry["content_offset"], entry["content_size_in_bytes"]
    (footer_size,) = struct.unpack("<i", content[-12:-8])
    footer = content[-16 - footer_size : -12]
    assert content[:4] == footer[:4] == content[-4:] == _FILE_MAGIC
    assert len(content) == entry["file_size_in_bytes"]
    (blob,) = (b for b in json.loads(footer[4:])["blobs"] if b["offset"] == offset)
    assert (blob["type"], blob["length"]) == ("deletion-vector-v1", size)
    assert blob["properties"]["referenced-data-file"] == entry["referenced_data_file"]

    body = content[offset + 4 : offset + size - 4]
    assert content[offset : offset + 4] == struct.pack(">I", len(body))
    assert content[offset + size - 4 : offset + size] == struct.pack(">I", zlib.crc32(body))
    # Test files are small, so there is one bitmap, for the positions below 2**32.
    assert body[:16] == _VECTOR_MAGIC + struct.pack("<qI", 1, 0)
    positions = frozenset(BitMap.deserialize(body[16:]))
    assert len(positions) == entry["record_count"] == int(blob["properties"]["cardinality"])
    return positions
