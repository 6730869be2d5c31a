"""A slip on the command line is refused before any work, and never erases more than was meant."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets.cli.commands import run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("maintain db.t --expire-older-than 1M", "Write 1min for minutes, or days for months"),
        ("maintain db.t --expire-older-than 1mo", "as in 30d"),
        ("maintain db.t --orphans-older-than 2y", "as in 730d"),
        ("maintain db.t --expire --branch --dry-run", "--branch needs a value"),
        ("maintain db.t --expire --staging-location -dry-run", "looks like a flag"),
        ("maintain db.t --expire --catalog=", "--catalog is empty"),
        ("maintain db.t --expire --branch audit", "cover the whole table"),
        ("maintain db.t --expire-older-than 30d --expire-older-than=1h", "contradict"),
        ("maintain db.t --expire --keep-checkpoints --no-keep-checkpoints", "contradict"),
        ("maintain db.t --expire --no-keep-checkpoints --checkpoint-keys a", "Remove one"),
        ("maintain db.t --expire --checkpoint-keys a,", "blank"),
        ("maintain db.t --remove-orphans --max-orphan-share nan", "--max-orphan-share"),
        ("maintain db.a,db.b --expire", "several names"),
        ("compact db.t --quiet-period 9999999999d", "at most 1000000d"),
        ("compact db.t --target-file-size 99999999999PB", "--target-file-size"),
        ("compact db.t --target-file-size 1.5", "512MB"),
        ("compact db.t --deduplicate-by id --latest-by --json", "--latest-by needs a value"),
        ("compact-directory missing --sort-by --dry-run", "--sort-by needs a value"),
    ],
)
def test_slip_is_a_usage_error(cli, line, message):
    outcome = cli(*line.split())

    assert outcome.code == 2
    assert message in outcome.err


def test_expiry_states_its_cutoff_and_how_many_snapshots_go(cli, shop):
    shop.table.delete("city = 'Pune'")
    command = "maintain", "db.orders", "--dry-run", "--expire-older-than"

    cutoff = datetime.fromisoformat(cli(*command, "30m", "--json").json["expiry"]["cutoff"])

    assert (datetime.now(UTC) - cutoff) // timedelta(minutes=1) == 30
    assert "Expiry: 1 snapshot older than 20" in cli(*command, "0s").out
    assert "Expiry: 0 snapshots older than 1970" in cli(*command, "999999d").out


@pytest.mark.parametrize("more", [[], ["--rewrite-all"]])
def test_target_of_256_bytes_warns_and_makes_no_more_files(cli, shop, more):
    before = len(shop.live_files())

    outcome = cli("compact", "db.orders", "--target-file-size", "256", *more)

    assert outcome.code == 0
    assert "256 bytes" in outcome.err
    assert len(shop.live_files()) <= before


def test_target_meant_as_megabytes_does_not_shred_a_directory(cli, tmp_path):
    for name in "ab":
        pq.write_table(pa.table({"id": range(50_000)}), tmp_path / f"{name}.parquet")

    sizes = "--target-file-size", "1024", "--max-group-size", "1GB"
    outcome = cli("compact-directory", tmp_path, *sizes)

    assert (outcome.code, len(list(tmp_path.glob("*.parquet")))) == (0, 1)
    assert "1024MB" in outcome.err


def test_maintain_suggests_no_flag_that_erases_for_one_of_compacts(capsys):
    assert run(["maintain", "db.events", "--purge-deletes-older-than", "30d", "--expire"]) == 2

    assert "--purge-deletes-older-than belongs to compact" in capsys.readouterr().err
