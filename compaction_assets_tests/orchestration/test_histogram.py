"""The picture is read back as a person would read it: by the labels under each bar."""

import re
from urllib.parse import unquote
from xml.etree import ElementTree

import dagster as dg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ByteSize, TypeAdapter

from compaction_assets import compaction_definitions, histogram
from compaction_assets.orchestration.display.histogram import as_markdown_image
from compaction_assets.orchestration.names import as_markdown
from compaction_assets_tests.orchestration.site import COMPACTED, REWRITTEN


def picture_in(markdown: str) -> list[ElementTree.Element]:
    """The two rows and the axis."""
    escaped = re.fullmatch(r"!\[[\w ]+\]\(<data:image/svg\+xml,([^<>#\n]+)>\)", markdown)[1]
    return ElementTree.fromstring(unquote(escaped))[1:]


def words_of(line: ElementTree.Element) -> list[tuple[float, str]]:
    """Each with the x of its middle."""
    left, step = int(line.get("x", 0)), int(line.get("textLength")) / len(line.text)
    words = re.finditer(r"\S+", line.text)
    return [(left + step * sum(word.span()) / 2, word[0]) for word in words]


def bars_in(markdown: str) -> dict[str, dict[str, str]]:
    """For each row, the counts by the size to their left."""
    *rows, axis = picture_in(markdown)
    edges = [(0, "0"), *words_of(axis)]
    return {
        title.text.removeprefix("Files "): {
            max(edge for edge in edges if edge[0] < x)[1]: count for x, count in words_of(counts)
        }
        for title, _, counts in rows
    }


def test_each_bar_stands_between_the_sizes_of_its_files():
    for bound in histogram.BOUNDS:
        bars = bars_in(as_markdown_image(histogram.of([bound - 1]), histogram.of([bound] * 2)))

        ((below, _),), ((label, count),) = bars["before"].items(), bars["after"].items()
        assert (TypeAdapter(ByteSize).validate_python(label), count) == (bound, "2")
        assert TypeAdapter(ByteSize).validate_python(below) in (0, bound // 4)


def test_one_large_file_is_drawn_as_tall_as_the_many_that_it_replaced():
    markdown = as_markdown_image((250_000, 12_345, 1), histogram.of([2**29]))

    before, after = (
        [int(tops[-1]) - 1 - int(top) for top in tops[:-1]]
        for tops in (re.findall(r"V(\d+)", row[1].get("d")) for row in picture_in(markdown)[:2])
    )
    assert before[0] == after[7] == sum(after) > before[2] > 0
    assert bars_in(markdown)["before"] == {"0": "250k", "64KiB": "12,345", "256KiB": "1"}


def test_fullest_picture_is_short_enough_for_dagster_to_show_without_a_click():
    counts = (1,) * 8 + (99_999_999,)
    assert len(as_markdown_image(counts, counts)) < 1000


def test_colours_read_on_a_white_page_and_on_a_black_one():
    for group in picture_in(as_markdown_image((1,), (1,))):
        channels = np.array([int(digit, 16) for digit in group.get("fill")[1:]]) / 15
        linear = np.where(channels > 0.04045, ((channels + 0.055) / 1.055) ** 2.4, channels / 12.92)
        luminance = linear @ [0.2126, 0.7152, 0.0722] + 0.05

        assert min(1.05 / luminance, luminance / 0.05) > 4


def test_directory_shows_the_sizes_that_are_on_disk(site):
    folder = site.folder / "archive" / "day=1"
    folder.mkdir(parents=True)
    for number, rows in enumerate([10, 10, 10, 20_000, 20_000]):
        noise = np.random.default_rng(number).random(rows)
        pq.write_table(pa.table({"x": noise}), folder / f"{number}.parquet")
    defs = compaction_definitions(catalog="test", directories={"archive": folder.parent})
    assets = [dg.AssetKey(["archive", name]) for name in ("rewritten", "compacted")]

    assert site.materialize(defs, "day=1", assets=assets).success

    (output,) = folder.glob("*.parquet")
    assert 2**18 <= output.stat().st_size < 2**20
    for asset in assets:
        shown = site.shown(asset)["day=1"]
        assert shown["mean_file_bytes_after"] == output.stat().st_size
        assert bars_in(shown["file_sizes"]) == {
            "before": {"0": "3", "64KiB": "2"},
            "after": {"256KiB": "1"},
        }


@pytest.mark.parametrize("rewrites", [1, 2])
def test_commit_shows_the_table_before_and_after_all_that_was_staged(site, rewrites):
    site.create(days=(1,))
    defs = site.definitions()
    for number in range(rewrites):
        if number:
            site.append()
        assert site.materialize(defs, "day=1", assets=[REWRITTEN]).success

    assert site.follow(defs, "commit").success

    assert site.files_by_day() == {1: rewrites}
    shown = site.shown(COMPACTED)["day=1"]
    assert (shown["files_before"], shown["files_after"]) == (5 * rewrites, rewrites)
    assert bars_in(shown["file_sizes"]) == {
        "before": {"0": str(5 * rewrites)},
        "after": {"0": str(rewrites)},
    }


def test_figures_are_numbers_for_dagster_to_plot_even_where_nothing_was_done(site):
    site.create(days=(1,))
    defs = site.definitions(policy={"min_input_files": 9})

    assert site.materialize(defs, "day=1").success

    for asset in REWRITTEN, COMPACTED:
        (record,) = site.instance.fetch_materializations(asset, limit=2).records
        entries = record.asset_materialization.metadata
        numbers = dg.IntMetadataValue | dg.FloatMetadataValue
        unplotted = {name for name, entry in entries.items() if not isinstance(entry, numbers)}
        assert unplotted == {"summary", "left_alone", "file_sizes", "snapshot_id"}
        assert bars_in(entries["file_sizes"].value) == {"before": {"0": "5"}, "after": {"0": "5"}}


@pytest.mark.parametrize(
    ("name", "span"), [("a.b", "`a.b`"), ("a.`b.c`", "`` a.`b.c` ``"), (" a ", "`  a  `")]
)
def test_name_is_padded_only_where_its_code_span_needs_that(name, span):
    assert as_markdown(name) == span
