from compaction_assets.cli.terminal import print_result
from compaction_assets.report import CommitCost, PartitionReport, Report, Work


def rewritten(key, files):
    work = Work(groups=1, files_removed=files, files_added=1)
    return PartitionReport(key=key, files_before=files, bytes_before=1024, work=work)


def test_thousands_of_partitions_fit_a_screen_and_the_worst_is_named(capsys):
    taken = [rewritten(f"n={n}", 5) for n in range(3000)]
    skipped = [
        PartitionReport(key=f"m={n}", files_before=1, bytes_before=1, skipped=f"reason {n % 50}")
        for n in range(2000)
    ]

    print_result(Report(table="db.t", partitions=(*taken, rewritten("worst", 900), *skipped)))

    out = capsys.readouterr().out
    assert len(out.splitlines()) < 50
    assert "worst" in out
    assert "m=0 and 39 more, each: reason 0" in out
    assert "1,600 more for other reasons" in out
    (total,) = (line.split() for line in out.splitlines() if "Total" in line)
    assert total[1:3] == ["17,900", "5,001"]


def test_names_are_never_read_as_markup_or_terminal_commands(capsys):
    print_result(Report(table="db.[/t]\x1b[2J", partitions=(rewritten("k=[red]:smile:", 5),)))

    out = capsys.readouterr().out
    assert "db.[/t]\\x1b[2J" in out
    assert "k=[red]:smile:" in out


def test_commit_cost_says_why_the_fast_path_was_left(capsys):
    cost = CommitCost(
        attempts=2,
        manifests_read=3,
        manifests_written=4,
        manifests_reused=5,
        left_fast_path=("manifests were merged",),
    )

    print_result(Report(table="db.t", partitions=(rewritten("k=1", 5),), commit=cost))

    out = capsys.readouterr().out
    assert "2 attempts; manifests: 3 read, 4 written, 5 reused" in out
    assert "checked again: manifests were merged" in out
