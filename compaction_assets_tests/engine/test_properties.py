from decimal import Decimal
from itertools import chain
from random import Random

import pytest
from pyiceberg.transforms import BucketTransform

from compaction_assets import Policy, compact, plan
from compaction_assets.engine.runs import runs_of
from compaction_assets.iceberg.key_ranges import key_range
from compaction_assets.iceberg.sorting import TableSorting
from compaction_assets_tests.engine import model
from compaction_assets_tests.engine.model import COLUMNS, TRANSFORMS, Term

EXPRESSIONS = [*COLUMNS, *TRANSFORMS]


def random_terms(random, first):
    expressions = [first, *random.sample(EXPRESSIONS, random.randint(0, 2))]
    return [Term(text, random.random() < 0.5, random.random() < 0.5) for text in expressions]


def fill(lake, random, names, terms):
    table = lake.create(model.schema_of(names))
    files = model.random_files(random, names, terms)
    written = []
    for rows in files:
        metrics = model.metrics_of(table, rows)
        metrics = model.spoiled(random, metrics) if random.random() < 0.4 else metrics
        written.append(
            model.write(lake, table, rows, metrics, row_group_size=random.randint(3, 30))
        )
    lake.commit(table, written)
    return table, list(chain(*files))


def assert_becomes(lake, table, expected, **options):
    before = {row["id"]: repr(row) for row in lake.rows(table)}
    report = compact(table, Policy(rewrite_all=True, verify="content", **options))
    after = lake.rows(table)
    assert all(repr(row) == before[row["id"]] for row in after)
    assert [row["id"] for row in after] == [row["id"] for row in expected]
    return report


@pytest.mark.parametrize("first", EXPRESSIONS)
def test_sort_equals_a_stable_sort_in_memory_whatever_the_metadata_says(lake, cramped, first):
    random = Random(first)
    terms = random_terms(random, first)
    table, rows = fill(lake, random, [term.column for term in terms], terms)

    expected = model.in_order(rows, terms)
    assert_becomes(lake, table, expected, strategy="sort", sort_by=[*map(str, terms)])


@pytest.mark.parametrize("first", COLUMNS)
def test_deduplication_equals_one_in_memory(lake, cramped, first):
    random = Random(first)
    latest, *others = random.sample(list(COLUMNS), random.randint(1, 2))
    unique, terms = [first, *others], random.choice([[], [Term(latest, descending=True)]])
    table, rows = fill(lake, random, [*unique, latest], terms)
    order = {"strategy": "sort", "sort_by": str(terms[0])} if terms else {}

    expected = model.in_order(model.latest_only(rows, unique, latest), terms)
    report = assert_becomes(lake, table, expected, deduplicate_by=unique, latest_by=latest, **order)

    assert report.work.rows_deduplicated == len(rows) - len(expected) > 0


@pytest.mark.parametrize("start", range(0, len(EXPRESSIONS), 5))
def test_zorder_keeps_every_row_with_keys_of_any_type(lake, cramped, start):
    terms = [Term(text) for text in EXPRESSIONS[start : start + 5]]
    table, _ = fill(lake, Random(start), [term.column for term in terms], terms)
    before = sorted(map(repr, lake.rows(table)))

    policy = Policy(strategy="zorder", sort_by=[*map(str, terms)], rewrite_all=True)
    assert compact(table, policy).work.rows_written == len(before)

    assert sorted(map(repr, lake.rows(table))) == before


def positions(table, sorting, rows):
    """Where the merge puts these rows. Bounds hold a decimal without its scale."""
    arrays = dict(enumerate(model.as_arrow(table, rows).to_batches()[0].columns))
    keys = sorting.arrangement.keys
    for values in zip(*(key.values(arrays).to_pylist() for key in keys), strict=True):
        plain = (int(f"{v:f}".replace(".", "")) if isinstance(v, Decimal) else v for v in values)
        yield tuple(key.place(value) for key, value in zip(keys, plain, strict=True))


def test_planned_ranges_enclose_the_rows_and_chain_only_files_that_are_in_order(lake):
    table = lake.create(model.schema_of(COLUMNS))
    chained = 0
    for seed in range(300):
        random = Random(seed)
        terms = random_terms(random, EXPRESSIONS[seed % len(EXPRESSIONS)])
        sorting = TableSorting(table.metadata, Policy(strategy="sort", sort_by=[*map(str, terms)]))
        files = model.random_files(random, [term.column for term in terms], terms)

        ranges = [
            key_range(sorting.terms, len(rows), *model.metrics_of(table, rows).values())
            for rows in files
        ]
        if ranges[0]:
            lower, upper = ranges[0]
            assert all(lower <= at <= upper for at in positions(table, sorting, files[0])), seed
        for run in runs_of(ranges):
            chained += len(run) - 1
            one_by_one = [row["id"] for n in run for row in model.in_order(files[n], terms)]
            # Last file first, so that a key that two files share shows as a difference.
            together = model.in_order([row for n in reversed(run) for row in files[n]], terms)
            assert one_by_one == [row["id"] for row in together], seed
    assert chained > 200


@pytest.mark.parametrize("seed", range(6))
def test_fan_in_is_the_overlap_depth_where_ranges_are_exact(lake, seed):
    random = Random(seed)
    name, convert = [("long", int), ("text", "{:03}".format), ("bytes", lambda n: bytes([n]))][
        seed % 3
    ]
    terms = [Term(name, descending=seed > 2)]
    table = lake.create(model.schema_of([name]))
    starts = [random.randrange(110, 150) for _ in range(14)]
    spans = [range(start, start + random.randint(1, 6)) for start in starts]
    files = [
        model.in_order([{"id": 1000 * n + key, name: convert(key)} for key in span], terms)
        for n, span in enumerate(spans)
    ]
    lake.commit(table, [model.write(lake, table, rows) for rows in files])
    depth = max(sum(key in span for span in spans) for key in range(200))
    options = {"strategy": "sort", "sort_by": str(terms[0])}

    planned = plan(table, Policy(rewrite_all=True, **options))
    work = assert_becomes(lake, table, model.in_order(list(chain(*files)), terms), **options).work

    assert planned.runs == planned.peak_fan_in == work.runs == work.peak_fan_in == depth


def test_more_runs_than_the_fan_in_limit_are_merged_in_passes(lake, cramped):
    table = lake.create()
    ids = Random(0).sample(range(600), 600)
    lake.append(table, [[{"id": id} for id in ids[n::3]] for n in range(3)], row_group_size=20)

    work = compact(table, Policy(strategy="sort", sort_by="id", rewrite_all=True)).work

    assert work.runs > 4
    assert work.peak_fan_in == 2
    assert [row["id"] for row in lake.rows(table)] == list(range(600))


@pytest.mark.parametrize(
    "name", ["long", "text", "bytes", "fixed", "uuid", "huge", "date", "time", "tz"]
)
def test_bucket_order_is_the_specs_for_each_type(lake, name):
    table, rows = fill(lake, Random(name), [name], [])
    kind = COLUMNS[name][0]
    bucket = BucketTransform(7).transform(kind)

    rows.sort(key=lambda row: -1 if row[name] is None else bucket(row[name]))
    assert_becomes(lake, table, rows, strategy="sort", sort_by=f"bucket(7, {name})")
