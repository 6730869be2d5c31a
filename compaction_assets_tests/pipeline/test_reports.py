from compaction_assets import Policy, compact, prepare


def test_figures_add_up_when_files_arrived_after_a_rewrite_was_staged(lake):
    table = lake.fragmented()
    prepare(table.refresh())
    lake.append_events(table, files=8)
    stored = sum(task.file.file_size_in_bytes for task in table.refresh().scan().plan_files())

    report = compact(table)

    (left,) = table.refresh().scan().plan_files()
    assert (report.files_before, report.files_after) == (13, 1)
    assert (report.bytes_before, report.bytes_after) == (stored, left.file.file_size_in_bytes)


def test_sort_says_that_it_committed_an_earlier_rewrite_instead(lake):
    prepare(table := lake.fragmented())

    report = compact(table, Policy(strategy="sort", sort_by="id desc"))

    assert "run again with rewrite_all" in report.warnings[0]
