"""The one list of settings: the component's attributes, a file's keys, a function's arguments."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator, StrictStr

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.catalog.patterns import Pattern, names_in
from compaction_assets.lake.window import parse_hours
from compaction_assets.policy import Maintenance, Policy
from compaction_assets.policy.values import Count, Duration, no_such

PLACEHOLDER = r"\{(namespace|table)\}"
_KEY_PART = rf"([^/{{}}]|{PLACEHOLDER})+"


def _expect(remedy: str, tidy: Callable[[Any], Any] = lambda value: value, typed: Any = Any) -> Any:
    """Says `remedy` of any misfit. `tidy` makes the field's type of what people type, `typed`."""

    def validate(value: Any, as_annotated: Callable[[Any], Any]) -> Any:
        try:
            return as_annotated(tidy(value))
        except (ValueError, TypeError, LookupError, OSError):
            raise ValueError(remedy) from None

    return pydantic.WrapValidator(
        validate, **({} if typed is Any else {"json_schema_input_type": typed})
    )


def _listed(given: object) -> Sequence[Any]:
    """In YAML it is natural to give a single item without its brackets."""
    return given if isinstance(given, list | tuple) else [] if given is None else [given]


def _as_options(given: object) -> object:
    return given.given() if isinstance(given, Policy) else given


def _as_steps(given: object) -> object:
    return (
        given if isinstance(given, Mapping) else pydantic.TypeAdapter(bool).validate_python(given)
    )


def _as_property(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    # Dagster's EnvVar, which is read only when the catalog is opened.
    return f"{{{{ env.{value.env_var_name} }}}}" if hasattr(value, "env_var_name") else value


def _as_path(given: Any) -> Any:
    # As text, Dagster's EnvVar is the variable's name.
    return None if hasattr(given, "env_var_name") else os.fspath(given)


def _checked(check: Callable[[str], object]) -> Callable[[str], str]:
    def unchanged(text: str) -> str:
        check(text)
        return text

    return unchanged


def _one_table(text: str) -> None:
    if not (pattern := Pattern.parse(text)) or pattern.is_wild or len(names_in(text)) > 1:
        raise ValueError(text)


_Name = Annotated[StrictStr, Field(pattern=r"\S")]
_Switch = Annotated[bool, _expect("give true or false")]
_Positive = Annotated[Count, Field(gt=0), _expect("give a number above 0", typed=int)]
_Cron = Annotated[StrictStr, _expect("give five fields, such as '0 3 * * *'")]
_Path = Annotated[_Name, _expect("must be a path, as in {logs: /data/logs}", _as_path)]
_Options = Annotated[
    dict[str, Any], _expect("must hold options, as in {target_file_size: 256MB}", _as_options)
]
_Steps = Annotated[
    dict[str, Any] | Literal[False],
    _expect("must hold options, as in {expire: true}, or false", _as_steps),
]
_Catalog = Annotated[
    _Name,
    _expect("must be a name, in quotes if it looks like a number. Leave it out for `default`"),
]
_Property = Annotated[
    StrictStr,
    _expect(
        "must be text. Put quotes around a number, and dots in nested names",
        _as_property,
        str | bool,
    ),
]
_Prefix = Annotated[list[_Name], _expect("give a name or a list of them", _listed)]
_AssetKey = Annotated[
    StrictStr,
    Field(pattern=f"^{_KEY_PART}(/{_KEY_PART})*$"),
    _expect(
        "give an asset key in quotes, with no placeholders but those of 'lake/{namespace}/{table}'",
        lambda key: key.to_user_string() if hasattr(key, "to_user_string") else key,
        str,
    ),
]
_GroupName = Annotated[
    StrictStr,
    Field(pattern=f"^([A-Za-z0-9_]|{PLACEHOLDER})+$"),
    _expect("use letters, digits, _, and in quotes {namespace} or {table}", typed=str),
]
_Owner = Annotated[
    StrictStr,
    Field(pattern=r"^(team:\S+|\S+@\S+)$"),
    _expect("give an email address, or a team as team:data", typed=str),
]
_TagName = Annotated[StrictStr, Field(pattern=r"^([\w.-]{1,63}/)?[\w.-]{1,63}$")]
_Tags = Annotated[
    dict[_TagName, Annotated[StrictStr, Field(pattern=r"^[\w.-]{0,63}$")]],
    _expect("map words to words, as in {tier: gold}, with quotes around a number"),
]
_Word = Annotated[StrictStr, Field(pattern=r"^\S+$"), _expect("give one word", typed=str)]
_Period = Annotated[Duration, _expect("give a duration such as 36h or 8d", typed=str)]
_Hours = Annotated[
    StrictStr, _expect("give two different times, as in 22:00-06:00", _checked(parse_hours))
]
_Zone = Annotated[StrictStr, _expect("give a name such as Europe/Oslo, or UTC", _checked(ZoneInfo))]
_TableName = Annotated[StrictStr, _expect("give it as namespace.table", _checked(_one_table))]


class _Section(pydantic.BaseModel):
    # Dagster would refuse an unknown key itself, without suggesting the right one.
    model_config = pydantic.ConfigDict(
        frozen=True, extra="allow", defer_build=True, use_attribute_docstrings=True
    )
    takes_options: ClassVar[bool] = False

    @classmethod
    def of(cls, given: object, *under: str) -> Self:
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
        keys = [*under, *(key for key in problem["loc"] if isinstance(key, str))]
        remedy = problem["msg"].removeprefix("Value error, ")
        if remedy.startswith("There is no"):
            raise InvalidPolicyError(": ".join([*keys, remedy]))
        # "Must" leaves out the value, which may be a secret.
        verdict = (
            remedy if remedy.startswith("must") else f"cannot be {problem['input']!r}: {remedy}"
        )
        raise InvalidPolicyError(f"{': '.join(keys)} {verdict}.")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [*cls.model_fields, *(Policy.model_fields if cls.takes_options else ())]
        if not isinstance(given := _as_options(given), Mapping):
            raise ValueError(
                f"must hold keys and values, such as {'policy' if 'policy' in known else known[-1]}"
            )
        for key in given:
            if key not in known and "policy" in known and key in Policy.model_fields:
                raise ValueError(f"There is no key {key!r} here. It belongs under policy.")
            if key not in known and key in Maintenance.model_fields:
                raise ValueError(f"There is no key {key!r} here. It belongs under maintenance.")
            if key not in known:
                raise ValueError(no_such("option" if cls.takes_options else "key", key, known))
        return given


class Assets(_Section):
    """Templates, in which `{namespace}` and `{table}` stand for the parts of a table's name."""

    key: _AssetKey | None = None
    deps: Annotated[list[_AssetKey], BeforeValidator(_listed, Any)] | None = None
    group_name: _GroupName | None = None
    owners: Annotated[list[_Owner], BeforeValidator(_listed, Any)] | None = None
    tags: _Tags | None = None
    enabled: _Switch | None = None


class OwnOptions(_Section):
    """What one entry of `tables` or `directories` changes. Its extra keys are those of `Policy`."""

    takes_options = True
    assets: Assets | None = None


class TableOptions(OwnOptions):
    maintenance: _Steps = Field({})


class DirectoryOptions(OwnOptions):
    path: _Path = Field("", validate_default=True)


class Executor(_Section):
    config: Annotated[dict[str, Any], _expect("must hold keys and values")] | None = None
    type: Any = None
    """An import path or, from Python, the executor itself."""


class Entry(NamedTuple):
    pattern: Pattern
    options: TableOptions


def _entries(tables: object) -> list[Entry]:
    if tables is False:
        return []
    if isinstance(tables, str) and len(names_in(tables)) > 1:
        _pattern(tables, "tables")  # Refused as a name, with the list that was meant.
    if isinstance(tables, str) or not isinstance(tables, Mapping | Sequence):
        raise ValueError("must list at least one name, as in [db.events], or map each to options")
    entries = []
    # In YAML it is natural to give options to just one item of a list.
    for item in [tables] if isinstance(tables, Mapping) else tables:
        for name, own in item.items() if isinstance(item, Mapping) else [(item, None)]:
            pattern = _pattern(name, "tables")
            entries.append(
                Entry(pattern, TableOptions.of({} if own is None else own, "tables", name))
            )
    return entries


def _exclusions(given: object) -> list[Pattern]:
    return [_pattern(name, "exclude") for name in _listed(given)]


def _executor(given: object) -> object:
    return given if isinstance(given, Mapping) else {"type": given}


def _properties(given: object) -> object:
    if not isinstance(given, Mapping):
        raise ValueError("must map names to values, as in {uri: ...}")
    return {str(name): value for name, value in given.items()}


def _directories(given: object) -> object:
    if not isinstance(given, Mapping) or not all(name and isinstance(name, str) for name in given):
        raise ValueError("must map names to paths, as in {logs: /data/logs}")
    return {name: own if isinstance(own, Mapping) else {"path": own} for name, own in given.items()}


def _pattern(name: object, key: str) -> Pattern:
    if isinstance(name, str):
        meant = names_in(name, is_exclusion=key == "exclude")
        if len(meant) > 1 and len(items := re.split(r"\s+-\s+", name)) > 1:
            raise InvalidPolicyError(
                f"{key} cannot hold {name!r} as one name. Indent each item of the list as far as "
                f"the first, or write [{', '.join(items)}]."
            )
        if meant and meant != [name]:
            raise InvalidPolicyError(
                f"{key} cannot hold {name!r} as one name. List the names in brackets, with no "
                f"quotes around the whole: [{', '.join(meant)}]. If it is one name, put backticks "
                "around the part that has the comma or space."
            )
    if pattern := Pattern.parse(name):
        return pattern
    if name in (*Policy.model_fields, *TableOptions.model_fields):
        raise InvalidPolicyError(f"{key} cannot hold {name!r}: indent an option under its table.")
    raise InvalidPolicyError(
        f"{key} cannot hold {name!r}: give each table as namespace.table or namespace.*, with "
        "backticks around a part that has a dot in it, and quotes around a name like a number."
    )


class LakeConfig(_Section):
    catalog: _Catalog = "default"
    """The catalog's name, which is looked up as pyiceberg does."""
    name: _Name | None = None
    """Tells apart several of these that share a catalog, in the names of jobs and sensors."""
    tables: Annotated[Sequence[Entry], PlainValidator(_entries, list[Any] | dict[str, Any])] = ()
    """Names or patterns such as shop.*, each with any options of its own."""
    exclude: Annotated[Sequence[Pattern], PlainValidator(_exclusions, list[str])] = ()
    """Names or patterns that the patterns under tables must not take."""
    directories: Annotated[dict[str, DirectoryOptions], BeforeValidator(_directories, dict)] = (
        Field({})
    )
    """Folders of Parquet files, by name: a path, or options that include path."""
    policy: _Options = Field({})
    """Compaction options for every table and directory."""
    catalog_properties: Annotated[dict[str, _Property], BeforeValidator(_properties)] = Field(
        {}, repr=False
    )
    """Added to pyiceberg's own configuration. Give a secret as "{{ env.NAME }}"."""
    key_prefix: _Prefix = Field([])
    """Goes before every asset key."""
    assets: Assets | None = None
    """The assets' key, group_name, deps, owners and tags, and whether there are any."""
    start_sensors: _Switch = False
    """Whether the sensors that rewrite and commit start switched on."""
    max_runs_in_flight: _Positive = 8
    """Sensors and schedules together keep at most this many runs unfinished."""
    pool: _Word | None = None
    """The Dagster pool of every step that rewrites or maintains, in any run."""
    cron_schedule: _Cron | None = None
    """When to compact whatever needs it."""
    maintenance: _Steps = Field({})
    """Maintenance options for every table."""
    maintenance_schedule: _Cron | None = None
    """When to maintain."""
    executor: Annotated[Executor, BeforeValidator(_executor)] | None = Field(None, repr=False)
    """The type and config of the executor of the jobs that rewrite."""
    window: _Hours | None = None
    """The hours in which unattended work may begin, such as 22:00-06:00."""
    timezone: _Zone = "UTC"
    """That of window and of the schedules, such as Europe/Oslo."""
    history_table: _TableName | None = None
    """A table to which each run adds a row for each table. It is made if it is missing."""
    stale_after: _Period = timedelta(days=2)
    """How long a table may need compacting before a check of the asset health fails."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Mapping[str, Any]) -> Any:
        """A key with no value counts as left out, but never stands for the default catalog."""
        optional = cls.model_fields.keys() - {"catalog"}
        return {
            key: value for key, value in given.items() if value is not None or key not in optional
        }
