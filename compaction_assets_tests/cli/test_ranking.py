"""`plan` over a namespace or a pattern."""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def create(shop):
    def create(identifier, *, files=5, rows=1):
        parts = tuple(identifier.split(".")) if isinstance(identifier, str) else identifier
        shop.catalog.create_namespace_if_not_exists(parts[:-1])
        content = pa.table({"id": random.Random(rows).sample(range(2**62), rows)})
        table = shop.catalog.create_table(parts, content.schema)
        paths = [str(shop.folder.parent / f"{table.metadata.table_uuid}-{n}") for n in range(files)]
        for path in paths:
            pq.write_table(content, path)
        if paths:
            table.add_files(paths, check_duplicate_files=False)
        return table

    return create


def ranked(outcome) -> list[str]:
    return [each["table"] for each in outcome.json["tables"]]


def test_namespace_is_ranked_by_files_removed_for_a_byte_and_left_unchanged(cli, shop, create):
    create("sales.a_tidy", files=1)
    create("sales.b_many_large", files=12, rows=2000)
    create("sales.c_few_tiny")
    create("sales.d_never_written", files=0)
    before = set(shop.folder.parents[2].rglob("*"))

    text, document = cli("plan", "sales"), cli("plan", "sales", "--json")

    assert (text.code, text.err, document.code) == (0, "", 0)
    assert "sales: 2 of 4 tables to compact." in text.out
    assert text.out.index("c_few_tiny") < text.out.index("b_many_large")
    assert "a_tidy" not in text.out
    names = "c_few_tiny", "b_many_large", "a_tidy", "d_never_written"
    assert ranked(document) == [f"sales.{name}" for name in names]
    assert set(shop.folder.parents[2].rglob("*")) == before


def test_json_gives_the_figures_that_the_order_comes_from(cli, shop):
    sizes = [path.stat().st_size for path in shop.inputs]
    # Lima's 6 files and Oslo's 5 become one each, and Pune's 2 stay.
    gain = {"files_to_rewrite": 11, "bytes_to_rewrite": sum(sizes[:11]), "files_removed": 9}

    (orders,) = cli("plan", "db", "--json").json["tables"]

    assert orders == {
        "table": "db.orders",
        "files": 13,
        "size_bytes": sum(sizes),
        "gain": {**gain, "score": pytest.approx(9 * 2**30 / sum(sizes[:11]))},
        "error": None,
        "warnings": [],
    }


def test_options_apply_to_every_table(cli, create):
    create("db.pairs", files=2)

    tables = cli("plan", "db", "--json", "--min-input-files", 2).json["tables"]

    removed = {each["table"]: each["gain"]["files_removed"] for each in tables}
    assert removed == {"db.orders": 10, "db.pairs": 1}


def test_filter_on_a_column_that_one_table_lacks_fails_for_it_alone(cli, create):
    create("db.cityless")

    outcome = cli("plan", "db", "--json", "--where", "city = 'Lima'")

    orders, cityless = outcome.json["tables"]
    assert (outcome.code, orders["gain"]["files_to_rewrite"]) == (1, 6)
    assert "where cannot be" in cityless["error"]


@pytest.mark.parametrize("glob", ["*.metadata.json", "snap-*.avro", "*-m0.avro"])
def test_broken_table_comes_last_with_its_reason_and_fails_the_command(cli, create, glob):
    for path in Path(create("db.broken").location(), "metadata").glob(glob):
        path.write_bytes(b"{")
    create("db.tidy", files=1)

    text, document = cli("plan", "db"), cli("plan", "db", "--json")

    assert (text.code, document.code) == (1, 1)
    assert ranked(document) == ["db.orders", "db.tidy", "db.broken"]
    assert [bool(each["error"]) for each in document.json["tables"]] == [False, False, True]
    assert text.out.index("db.orders") < text.out.index("Not planned") < text.out.index("db.broken")


def test_table_whose_property_is_nonsense_hides_no_other(cli, create):
    with create("db.odd").transaction() as change:
        change.set_properties({"write.target-file-size-bytes": "large"})

    outcome = cli("plan", "db", "--json")

    assert ranked(outcome) == ["db.orders", "db.odd"]
    assert "write.target-file-size-bytes" in outcome.json["tables"][1]["error"]


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("eu", ["eu.day", "eu.north.day", "eu.north.night", "eu.north.far.day"]),
        ("eu.north", ["eu.north.day", "eu.north.night", "eu.north.far.day"]),
        ("eu.*", ["eu.day"]),
        ("eu.*.d*", ["eu.north.day"]),
        ("eu*.day", ["eu.day", "europe.day"]),
        ("*.*", ["db.orders", "eu.day", "europe.day"]),
        ("*", ["db.orders", "eu.day", "europe.day"]),
        ("eu.x*", []),
    ],
)
def test_namespace_reaches_below_itself_and_a_wildcard_stays_in_its_part(cli, create, name, tables):
    for each in "eu.day", "eu.north.day", "eu.north.night", "eu.north.far.day", "europe.day":
        create(each, files=0)

    outcome = cli("plan", name, "--json")

    assert (outcome.code, sorted(ranked(outcome))) == (0, sorted(tables))


def test_empty_namespace_is_no_error(cli, shop):
    shop.catalog.create_namespace("empty")

    outcome = cli("plan", "empty")

    assert (outcome.code, outcome.out) == (0, "empty: 0 of 0 tables to compact.\n")
    assert cli("plan", "empty", "--json").json == {"tables": []}


@pytest.mark.parametrize("name", ["dbb", "dbb.*", "db.order", "d_", "d%", "", ".", "db.", "`db"])
def test_name_of_nothing_is_an_error_that_repeats_it(cli, shop, name):
    outcome = cli("plan", name)

    assert (outcome.code, outcome.out) == (1, "")
    assert repr(name.removesuffix(".*")) in outcome.err
    assert "has no" in outcome.err
    assert "error" in cli("plan", name, "--json").json


def test_missing_namespace_is_called_a_namespace(cli, shop):
    assert "has no namespace 'dbb'" in cli("plan", "dbb").err


def test_odd_names_stay_text_and_can_be_typed_back(cli, create):
    names = "[red]x", "a*b", "São Paulo", "back`tick", "bell\a\x1b[2J"
    for name in names:
        create(("odd one", name))

    text, listed = cli("plan", "odd one").out, ranked(cli("plan", "odd one", "--json"))

    assert "odd one.[red]x" in text
    assert "\x1b" not in text
    planned = [cli("plan", name, "--json").json["table"] for name in listed]
    assert sorted(planned) == sorted(f"odd one.{name}" for name in names)
    assert [cli("compact", name).code for name in listed] == [0] * len(names)


def test_table_wins_over_a_namespace_of_its_name_which_a_pattern_still_reaches(cli, create):
    create("db.orders.archive")

    assert cli("plan", "db.orders", "--json").json["table"] == "db.orders"
    assert ranked(cli("plan", "db.orders.*", "--json")) == ["db.orders.archive"]
    assert sorted(ranked(cli("plan", "db", "--json"))) == ["db.orders", "db.orders.archive"]
