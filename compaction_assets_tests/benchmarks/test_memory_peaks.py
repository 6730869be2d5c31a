"""Small versions of the benchmark's cases, each in a fresh process under the least budget."""

import re

import pytest

from benchmarks.suites import commit_tables
from benchmarks.suites.memory_run import in_fresh_process
from benchmarks.suites.memory_tables import (
    DeletedKeys,
    Documents,
    Embeddings,
    LongStrings,
    OneRowFiles,
    Wide,
)
from benchmarks.suites.memory_uneven import RandomTable
from compaction_assets import InvalidPolicyError, Policy, compact, plan

pytestmark = pytest.mark.slow


def least_budget(action, table, budget):
    with pytest.raises(InvalidPolicyError, match="memory_budget") as refusal:
        action(table, Policy(memory_budget=budget))
    return int(re.findall(r"at least (\d+)MiB", str(refusal.value))[0]) * 2**20


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        (Documents(name="xml", files=20, rows_per_file=5_000), {"copy_pages": False}),
        (LongStrings(name="strings", files=5, rows_per_file=40), {}),
        (LongStrings(name="bare-strings", files=5, rows_per_file=40, size_statistics=False), {}),
        (Wide(name="wide", columns=1_200, files=5, rows_per_file=3_000), {}),
        (OneRowFiles(name="one-row", files=400), {}),
        (DeletedKeys(name="deletes", key_megabytes=160, rows=6_000, key_bytes=512), {}),
        (Embeddings(name="embeddings", files=20, rows_per_file=1_000), {}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_least_budget_that_a_refusal_names_is_enough_and_holds(site, recipe, options):
    recipe.build(site.catalog)

    site.compact_within(least_budget(plan, site.load(), "100MiB"), **options)


def test_values_too_large_for_the_budget_are_refused_with_one_that_holds(site):
    LongStrings(name="huge", files=5, rows_per_file=1, value_bytes=16 * 2**20).build(site.catalog)
    before = site.load().metadata_location

    least = least_budget(compact, site.load(), "320MiB")

    assert site.load().metadata_location == before
    site.compact_within(least)


def test_planning_many_files_stays_inside_the_least_budget(tmp_path):
    table = commit_tables.build(tmp_path / "lake", manifests=5, entries_each=2_000, inputs=5)
    least = least_budget(plan, table, "100MiB")
    table.catalog.close()

    usage = in_fresh_process(
        "plan", tmp_path / "lake/catalog.db", tmp_path / "lake", memory_budget=least
    )

    assert usage.files_planned == 10_000
    assert usage.peak_bytes <= least


@pytest.mark.parametrize("seed", [2, 6, 14])
def test_heavy_tailed_table_stays_inside_its_budget(site, seed):
    table = RandomTable(seed=seed, most_bytes=150 * 2**20)
    table.build(site.catalog)
    options = table.options

    site.compact_within(options.pop("memory_budget"), raises_budget=True, **options)
