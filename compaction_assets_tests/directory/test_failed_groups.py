"""Under `partial_progress`, a file group that fails costs a folder nothing else."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, Policy, compact, storage
from compaction_assets.directory.stores.local_store import LocalStore


def test_healthy_files_are_rewritten_once_beside_a_damaged_one(tmp_path):
    numbers = random.Random(0)
    for number, rows in enumerate([10_000] * 12 + [150_000]):
        values = pa.table({"v": [numbers.getrandbits(62) for _ in range(rows)]})
        pq.write_table(values, tmp_path / f"in-{number}.parquet", use_dictionary=False)
    damaged = tmp_path / "in-12.parquet"
    damaged.write_bytes(b"PAR1" + b"\xff" * 40 + damaged.read_bytes()[44:])
    policy = Policy(partial_progress=True, target_file_size="300KB", max_group_size="1500KB")

    def files_after_a_run():
        with pytest.raises(CompactionError, match="in-12"):
            compact(tmp_path, policy)
        return {(path.name, path.stat().st_mtime_ns) for path in tmp_path.glob("*.parquet")}

    first = files_after_a_run()

    assert len(first) < 13
    assert files_after_a_run() == first


@pytest.mark.parametrize("max_commits", [1, 3])
def test_output_is_removed_though_the_groups_own_clean_up_fails(tmp_path, monkeypatch, max_commits):
    for folder in "abc":
        (tmp_path / folder).mkdir()
        for number in range(3):
            pq.write_table(pa.table({"id": [number]}), tmp_path / folder / f"in{number}.parquet")
    seal, delete_all, outage = LocalStore.seal, storage.delete_all, []

    def failing_seal(store, location, *rest):
        if "/b/" in location:
            outage.append(storage.StorageError("storage is down"))
            raise outage[0]
        return seal(store, location, *rest)

    def failing_delete(io, locations):
        if outage:
            raise outage.pop()
        return delete_all(io, locations)

    monkeypatch.setattr(LocalStore, "seal", failing_seal)
    monkeypatch.setattr(storage, "delete_all", failing_delete)
    policy = Policy(partial_progress=True, max_concurrent_groups=1, max_commits=max_commits)

    with pytest.raises(CompactionError, match="storage is down"):
        compact(tmp_path, policy)

    assert list(tmp_path.rglob("*.tmp")) == []
    assert [len(list((tmp_path / name).glob("*.parquet"))) for name in "abc"] == [1, 3, 1]
    assert pq.read_table(tmp_path).num_rows == 9
