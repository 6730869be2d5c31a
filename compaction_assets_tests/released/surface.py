"""Use the package as a program would, and note every name that such a program could hold."""

import inspect
import io
import json
import runpy
from contextlib import closing, redirect_stdout
from dataclasses import is_dataclass
from datetime import datetime
from pkgutil import resolve_name
from unittest import mock

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitStateUnknownException

import compaction_assets as package
from compaction_assets.cli.commands import program, run
from compaction_assets.policy import Maintenance
from compaction_assets_tests.kit.lake import Lake
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.orchestration.site import Site
from compaction_assets_tests.released.pins import add_keys, facts

# The docs, workspace.yaml and pyproject.toml name these, and `compaction_assets.definitions`.
IMPORT_PATHS = ["compaction_assets.cli:main", "compaction_assets.orchestration"]
OPAQUE = {"notes", "mark"}
# The first is noted by itself, and the second holds the engine's own figures.
NOT_ENTERED = {"plan", "limits"}
ALL_STEPS = {"expire": True, "remove_orphans": True, "rewrite_manifests": True}
AWKWARD = ["a/b=c", "50% [x], y|z", " ü ", "null", "...", "", None]

CONFIG = """
catalog: my-lake
catalog_properties: {token: "{{ env.TOKEN }}"}
tables:
  - shop.events
  - shop.eu.a__b: {quiet_period: 10m, maintenance: false}
  - "shöp.`v1.2 x`":
      maintenance: {expire_older_than: 30d}
      assets: {key: "own/{table}", group_name: "{namespace}", deps: ["{namespace}/{table}"]}
exclude: []
directories:
  old-logs: /data/logs
  archive: {path: /data/archive, name_pattern: "(.+)-.*"}
policy: {target_file_size: 256MB}
key_prefix: lake
assets: {group_name: upkeep}
start_sensors: true
max_runs_in_flight: 4
cron_schedule: "0 1 * * *"
maintenance: {expire: true}
maintenance_schedule: "0 2 * * *"
executor: {type: dagster.multiprocess_executor, config: {max_concurrent: 4}}
"""


def python_names(folder):
    found = facts()
    found["import paths"] = {path for path in IMPORT_PATHS if resolve_name(path)}
    for name in package.__all__:
        found["__all__"].add(name)
        value = getattr(package, name)
        if isinstance(value, type) and issubclass(value, Exception):
            found[f"{name} is a"] = {base.__name__ for base in value.__mro__[1:-2]}
        elif name != "Policy":
            found[f"{name}()"] = _signature(value)
    # Both take any keyword and check it themselves, so their signatures say nothing.
    for options, needed in ((package.Policy, {}), (Maintenance, {"expire": True})):
        defaults = options.model_construct()
        options(**dict(defaults) | needed)
        found[options.__name__] = {f"{n}={getattr(defaults, n)!r}" for n in options.model_fields}
    found["Directory"] = {name for name in dir(package.Directory(folder)) if name[0] != "_"}
    return found


def returned_values(folder):
    found, lake = facts(), Lake(folder)
    with closing(lake.catalog):
        table = lake.fragmented()
        _add_attributes(found, "plan()", package.plan(table))
        staged = package.prepare(table)
        _add_attributes(found, "prepare()", staged)
        _add_attributes(found, "compact()", staged.commit())
        _add_attributes(found, "maintain()", package.maintain(table, **ALL_STEPS))
    return found


def commands(folder):
    found = facts()
    for name, command in {"compaction-assets": program, **program.commands}.items():
        found[name] = {_requires(each.name for each in command.params if each.required)}
        for option in command.get_params(
            command.context_class(command, **program.context_settings)
        ):
            if option.param_type_name == "option":
                value = "" if option.is_flag else " X..." if option.multiple else " X"
                found[name] |= {flag + value for flag in option.opts + option.secondary_opts}
    return found


def json_and_exit_codes(folder):
    found, lake = facts(), Lake(folder)

    def call(subject, *arguments):
        with redirect_stdout(io.StringIO()) as output:
            code = run([*map(str, arguments), "--json"])
        document = json.loads(output.getvalue())
        found["exit codes"].add(f"{subject} {code} {document.get('error', {}).get('kind', 'done')}")
        add_keys(found, "error" if "error" in document else subject, document)

    def call_meeting(subject, event):
        table = lake.fragmented(name=subject)

        def commit_table(*arguments, real=SqlCatalog.commit_table):
            with mock.patch.object(SqlCatalog, "commit_table", real):
                event(table)
            return real(*arguments)

        with mock.patch.object(SqlCatalog, "commit_table", commit_table), mock.patch("time.sleep"):
            call(subject, "compact", f"db.{subject}", "--catalog=lake")

    def raising(error):
        return mock.Mock(side_effect=error)

    settings = {f"PYICEBERG_CATALOG__LAKE__{k.upper()}": v for k, v in lake.properties.items()}
    with closing(lake.catalog), mock.patch.dict("os.environ", settings):
        lake.fragmented()
        table = "db.events", "--catalog=lake"
        call("plan", "plan", *table)
        call("ranking", "plan", "db", "--catalog=lake")
        call("compact", "compact", *table)
        call("maintain", "maintain", *table, "--expire", "--remove-orphans", "--rewrite-manifests")
        call("directory-plan", "compact-directory", _small_files(folder / "a"), "--dry-run")
        call("directory", "compact-directory", folder / "a")
        call("no_table", "compact", "db.none", "--catalog=lake")
        call("bad_value", "compact", *table, "--target-file-size=big")
        call("bad_flag", "compact", *table, "--no-such-flag")
        call_meeting("overtaken", lambda table: Rival(lake.catalog, table.name()).delete(bool))
        call_meeting("unanswered", raising(CommitStateUnknownException("no answer")))
        call_meeting("stopped", raising(KeyboardInterrupt()))
    return found


def definitions(folder):
    found = facts()
    (folder / "compaction.yaml").write_text(CONFIG, encoding="utf-8")
    with mock.patch.dict("os.environ", COMPACTION_CONFIG=str(folder / "compaction.yaml")):
        configured = runpy.run_module("compaction_assets.definitions")["defs"]
    plain = package.compaction_definitions(tables=["db.events"], maintenance={"expire": True})
    for defs in (configured, plain):
        for asset in defs.assets:
            (spec,) = asset.specs
            found[spec.key.to_user_string()] = {
                f"op {asset.node_def.name}",
                f"group {spec.group_name}",
                f"partitions {spec.partitions_def and spec.partitions_def.name}",
                *(f"after {dep.asset_key.to_user_string()}" for dep in spec.deps),
                *(f"check {check.name}" for check in asset.check_specs),
                *(f"kind {kind}" for kind in spec.kinds),
            }
        for job in defs.jobs:
            found[job.name] |= {f"op {n.name} is {n.definition.name}" for n in job.graph.nodes}
            found[job.name] |= {f"tag {key}={value}" for key, value in job.tags.items()}
        for each in defs.sensors:
            found["sensors"].add(f"{each.name} {each.default_status.value}")
        for each in defs.schedules:
            found["schedules"].add(f"{each.name} {each.default_status.value} {each.cron_schedule}")
    for job in plain.resolve_all_job_defs():
        _add_config(found, "ops", job.run_config_schema.config_type.fields["ops"])
    component = package.CompactionComponent
    found["component"] = set(component.get_model_cls().model_fields)
    for given in (yaml.safe_load(CONFIG), {"tables": ["shop.*", "db.e*", "db.named"]}):
        state = component(**given).defs_state_config
        found["defs state"].add(f"{state.key} {state.management_type.value}")
    return found


def runs(folder):
    found = facts()

    def launch(role, request):
        found[f"{role} request"] |= {f"tag {key}={value}" for key, value in request.tags.items()}
        result = site.launch(defs, role, request)
        assert result.success
        for event in result.all_events:
            data = event.event_specific_data
            if event.is_step_materialization or event.is_asset_observation:
                data = getattr(data, "materialization", None) or data.asset_observation
            elif not isinstance(data, dg.AssetCheckEvaluation):
                continue
            name = getattr(data, "check_name", type(data).__name__)
            shown = {f"{key}={type(value).__name__}" for key, value in data.metadata.items()}
            found[f"{data.asset_key.to_user_string()} {name}"] |= {
                text.removesuffix("MetadataValue") for text in shown
            }

    with dg.DagsterInstance.ephemeral(str(folder)) as instance:
        site = Site(folder, instance)
        with closing(site.catalog):
            site.create(days=[1])
            _awkward_partitions(site.catalog)
            for name in ("day=1/a b", "100%,[ü]"):
                _small_files(folder / "logs" / name, count=1)
            defs = site.definitions(
                tables=["db.events", "db.odd"],
                directories={"logs": str(folder / "logs")},
                maintenance=ALL_STEPS,
            )
            site.tick(defs, "partition")
            for name in {
                asset.partitions_def.name for asset in defs.assets if asset.partitions_def
            }:
                found[name] = set(instance.get_dynamic_partitions(name))
            for role in ("rewrite", "commit"):
                (request,) = site.tick(defs, role).run_requests
                launch(role, request)
            for dry_run in (True, False):
                ops = {"maintain": {"config": {"table": "db.events", "dry_run": dry_run}}}
                launch("maintain", dg.RunRequest(run_config={"ops": ops}))
    return found


SECTIONS = [python_names, returned_values, commands, json_and_exit_codes, definitions, runs]


def _signature(function) -> set[str]:
    """Spelled so that a new optional argument loses no fact, and a new required one does."""
    found, required = set(), []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            found.add("**" if each.kind == each.VAR_KEYWORD else "*")
            continue
        if each.kind != each.KEYWORD_ONLY:
            found.add(f"{each.name} at {position}")
        if each.kind != each.POSITIONAL_ONLY:
            found.add(each.name if each.default is each.empty else f"{each.name}={each.default!r}")
        if each.default is each.empty:
            required.append(each.name)
    return found | {_requires(required)}


def _requires(names) -> str:
    return f"requires {' '.join(names) or 'nothing'}"


def _add_attributes(found, subject, value) -> None:
    for name in (name for name in dir(value) if name[0] != "_" and name not in OPAQUE):
        inner = getattr(value, name)
        found[subject].add(name)
        if callable(inner):
            found[f"{subject}.{name}()"] = _signature(inner)
        elif is_dataclass(inner) and name not in NOT_ENTERED:
            _add_attributes(found, f"{subject}.{name}", inner)
        elif isinstance(inner, tuple | list) and inner and is_dataclass(inner[0]):
            _add_attributes(found, f"{subject}.{name}[]", inner[0])


def _add_config(found, subject, field) -> None:
    fields = getattr(field.config_type, "fields", {})
    for name, inner in fields.items():
        found[subject].add(name)
        # Dagster's own keys, such as `outputs`, are not this package's to keep.
        if subject == "ops" or ".config" in f"{subject}.{name}":
            _add_config(found, f"{subject}.{name}", inner)
    if ".config" in subject and fields:
        required = (name for name, inner in fields.items() if inner.is_required)
        found[subject].add(_requires(required))


def _small_files(folder, count=2):
    folder.mkdir(parents=True)
    for number in range(count):
        pq.write_table(pa.table({"id": [number]}), folder / f"{number}.parquet")
    return folder


def _awkward_partitions(catalog) -> None:
    at = datetime(2026, 1, 2, 3)
    rows = pa.Table.from_pylist([{"city": city, "at": at, "seen": at, "id": 7} for city in AWKWARD])
    table = catalog.create_table("db.odd", rows.schema)
    table.append(rows[:1])
    with table.update_spec() as spec:
        spec.add_identity("city")
    table.append(rows)
    with table.update_spec() as spec:
        spec.add_field("at", "day").add_field("id", "bucket[4]").add_identity("seen")
    table.append(rows[:1])
