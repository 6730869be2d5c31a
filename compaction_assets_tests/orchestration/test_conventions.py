"""What users of dagster-dbt and dagster-dlt expect of a component."""

import dagster as dg
import pytest

from compaction_assets import CompactionComponent, InvalidPolicyError, compaction_definitions
from compaction_assets_tests.orchestration.site import COMPACTED, REWRITTEN, TABLE
from compaction_assets_tests.orchestration.test_component import cause_of


class Tiered(CompactionComponent):
    def get_asset_spec(self, data):
        spec = super().get_asset_spec(data)
        return spec.merge_attributes(tags={"step": data.role})


def specs_of(defs) -> dict[str, dg.AssetSpec]:
    return {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}


def test_translation_renames_the_assets_and_they_still_compact(site, project):
    ids = site.create()
    translation = {
        "key": "upkeep/{{ table or 'all' }}_{{ role }}",
        "deps": ["source"],
        "description": "{{ catalog }} {{ namespace }} {{ spec.key.path[-1] }}",
        "owners": ["team:data"],
    }
    defs = project.load(**site.arguments(translation=translation))
    keys = [dg.AssetKey(["upkeep", f"events_{role}"]) for role in ("rewritten", "compacted")]

    assert site.materialize(defs, "day=1", assets=keys).success
    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    spec = specs_of(defs)["upkeep/events_compacted"]
    assert (spec.description, spec.owners) == ("test db compacted", ["team:data"])
    assert {dep.asset_key for dep in spec.deps} == {keys[0], dg.AssetKey("source")}
    assert "upkeep/all_health" in specs_of(defs)
    assert site.shown(keys[1]).keys() == {"day=1", "day=2", "day=3"}
    assert (site.files_by_day(), site.ids()) == ({1: 1, 2: 1, 3: 1}, ids)


def test_translation_that_gives_two_assets_one_key_is_refused(project):
    with pytest.raises(Exception, match="Error while building") as raised:
        project.load(tables=[TABLE], translation={"key": "upkeep/{{ table or 'all' }}"})

    assert "{{ role }}" in cause_of(raised)


def test_subclass_and_function_can_change_a_spec(project):
    attributes = f"{{tables: [{TABLE}], translation: {{group_name: g}}}}"
    text = f"type: {__name__}.Tiered\nattributes: {attributes}"
    by_class = specs_of(project.load_text(text))["db/events/rewritten"]
    by_function = compaction_definitions(
        tables=[TABLE],
        get_asset_spec=lambda data: data.spec.replace_attributes(group_name=data.role),
    )

    assert (by_class.tags["step"], by_class.group_name) == ("rewritten", "g")
    assert specs_of(by_function)["db/events/compacted"].group_name == "compacted"


def test_table_name_owners_and_tags_are_on_every_asset():
    defs = compaction_definitions(
        catalog="prod",
        tables={TABLE: None, "db.own": {"assets": {"owners": "ann@example.com"}}},
        assets={"owners": ["team:data"], "tags": {"tier": "gold"}},
        maintenance={"expire": True},
    )

    specs = specs_of(defs)
    for role in ("rewritten", "compacted", "maintained"):
        spec = specs[f"db/events/{role}"]
        assert spec.metadata["dagster/table_name"] == "prod.db.events"
        assert (spec.owners, spec.tags["tier"]) == (["team:data"], "gold")
        assert specs[f"db/own/{role}"].owners == ["ann@example.com"]
    assert specs["compaction/prod/health"].owners == ["team:data"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"assets": {"owners": ["Ann"]}}, "give an email address, or a team as team:data"),
        ({"assets": {"tags": ["gold"]}}, "map words to words"),
        ({"assets": {"tags": {"tier": "pure gold"}}}, "assets: tags cannot be"),
        ({"pool": "big jobs"}, "pool cannot be 'big jobs'"),
        ({"stale_after": "2"}, "stale_after cannot be '2'"),
    ],
)
def test_slips_are_named(settings, message):
    with pytest.raises(InvalidPolicyError, match=message):
        compaction_definitions(tables=[TABLE], **settings)


def test_pool_is_on_the_steps_that_take_memory():
    defs = compaction_definitions(tables=[TABLE], pool="lake", maintenance={"expire": True})

    for job in (
        defs.resolve_job_def("backfill__default__compaction"),
        defs.resolve_implicit_global_asset_job_def(),
    ):
        pooled = {
            op.name.partition("__default")[0]
            for op in job.graph.iterate_op_defs()
            if op.pool == "lake"
        }
        assert pooled - {"db__events__maintained"} == {"rewrite_op"}
    assert defs.resolve_job_def("maintain__default__compaction").nodes[0].definition.pool == "lake"


def test_components_that_share_a_catalog_each_have_their_own_schedule(project):
    def document(name: str, cron: str, zone: str) -> str:
        own = f"name: {name}, tables: [{name}.events], cron_schedule: '{cron}', timezone: {zone}"
        return f"type: compaction_assets.CompactionComponent\nattributes: {{{own}}}\n"

    both = document("hot", "0 * * * *", "UTC"), document("cold", "0 3 * * 0", "Europe/Oslo")
    defs = project.load_text("---\n".join(both))

    dg.Definitions.validate_loadable(defs)
    assert {(s.name, s.cron_schedule, s.execution_timezone) for s in defs.schedules} == {
        ("backfill_schedule__default__hot__compaction", "0 * * * *", "UTC"),
        ("backfill_schedule__default__cold__compaction", "0 3 * * 0", "Europe/Oslo"),
    }
    assert {f"compaction/default/{name}/health" for name in ("hot", "cold")} <= specs_of(
        defs
    ).keys()


def test_table_without_assets_is_compacted_all_the_same(site):
    ids, defs = site.create(), site.definitions(assets={"enabled": False})

    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    assert {REWRITTEN, COMPACTED}.isdisjoint(defs.resolve_all_asset_keys())
    assert (site.files_by_day(), site.ids()) == ({1: 1, 2: 1, 3: 1}, ids)


def test_quick_copy_of_an_asset_is_the_same_as_dagsters_own():
    for asset in compaction_definitions(tables=[TABLE], maintenance={"expire": True}).assets:
        given = {key: {"origin": "defs.yaml"} for key in (*asset.keys, *asset.check_keys)}

        quick = asset.with_attributes(metadata_by_key=given)
        slow = dg.AssetsDefinition.with_attributes(asset, metadata_by_key=given)

        assert (quick.specs_by_key, [*quick.check_specs]) == (
            slow.specs_by_key,
            [*slow.check_specs],
        )
        assert {key: quick.get_spec_for_check_key(key) for key in quick.check_keys} == {
            key: slow.get_spec_for_check_key(key) for key in slow.check_keys
        }
        assert "origin" not in asset.get_asset_spec().metadata
