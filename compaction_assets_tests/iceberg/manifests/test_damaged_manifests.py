"""Damage ends in an error that names the file: never in a crash, or in another library's error."""

import subprocess
import sys

import pytest

from compaction_assets import CompactionError, compact
from compaction_assets.iceberg.manifests.avro import long_bytes
from compaction_assets.iceberg.manifests.decoder import Decoder, as_dict
from compaction_assets_tests.iceberg.manifests import damaging
from compaction_assets_tests.kit.lake import local


@pytest.mark.slow
def test_random_damage_is_refused_cleanly(tmp_path):
    command = [sys.executable, "-m", damaging.__name__, str(tmp_path), "150"]

    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)

    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 150


def test_a_damaged_field_id_is_not_taken_for_a_missing_field(lake):
    table = lake.fragmented()
    path = local(table.current_snapshot().manifests(table.io)[0].manifest_path)
    path.write_bytes(path.read_bytes().replace(b'"field-id": 134', b'"field-id": 834'))

    with lake.unchanged(table), pytest.raises(CompactionError, match=f"{path}.*wrong field id"):
        compact(table)


@pytest.mark.parametrize("count", [1, 32, 33, 70])
@pytest.mark.parametrize("longest", [36, 200])
@pytest.mark.parametrize("with_size", [False, True])
def test_bounds_of_any_number_and_length_are_read(count, longest, with_size):
    bounds = {key * 999: b"\n\xff"[key % 2 :][:1] * (key * 9 % longest) for key in range(count)}
    pairs = b"".join(long_bytes(k) + long_bytes(len(v)) + v for k, v in bounds.items())
    start = long_bytes(-count) + long_bytes(len(pairs)) if with_size else long_bytes(count)
    decoder = Decoder(start + pairs + b"\0" + long_bytes(7))

    assert as_dict(decoder.take_bounds()) == bounds
    assert decoder.read_int() == 7
