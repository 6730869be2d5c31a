"""The one list of settings: the component's attributes, a file's keys, a function's arguments."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictStr,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    model_validator,
)

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.catalog.patterns import Pattern, names_in
from compaction_assets.policy import Policy
from compaction_assets.policy.values import Count, no_such

PLACEHOLDER = r"\{(namespace|table)\}"
_KEY_PART = rf"([^/{{}}]|{PLACEHOLDER})+"
_SWITCH = TypeAdapter(bool)


def _expect(remedy: str, tidy: Callable[[Any], Any] = lambda value: value, typed: Any = Any) -> Any:
    """Says `remedy` of any misfit. `tidy` makes the field's type of what people type, `typed`."""

    def validate(value: Any, as_annotated: Callable[[Any], Any]) -> Any:
        try:
            return as_annotated(tidy(value))
        except (ValueError, TypeError):
            raise ValueError(remedy) from None

    return WrapValidator(validate, **({} if typed is Any else {"json_schema_input_type": typed}))


def _listed(given: object) -> Sequence[Any]:
    """In YAML it is natural to give a single item without its brackets."""
    return given if isinstance(given, list | tuple) else [] if given is None else [given]


def _as_options(given: object) -> object:
    return given.given() if isinstance(given, Policy) else given


def _as_property(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    # Dagster's EnvVar, which is read only when the catalog is opened.
    return f"{{{{ env.{value.env_var_name} }}}}" if hasattr(value, "env_var_name") else value


_Name = Annotated[StrictStr, Field(pattern=r"\S")]
_Options = Annotated[
    dict[str, Any], _expect("must hold options, as in {target_file_size: 256MB}", _as_options)
]
_Steps = Annotated[
    dict[str, Any] | Literal[False],
    _expect(
        "must hold options, as in {expire: true}, or false",
        lambda given: given if isinstance(given, Mapping) else _SWITCH.validate_python(given),
    ),
]
_Property = Annotated[
    StrictStr,
    _expect(
        "must be text. Put quotes around a number, and dots in nested names, as in s3.endpoint",
        _as_property,
        str | bool,
    ),
]
_Cron = Annotated[StrictStr, _expect("give five fields, such as '0 3 * * *'")]
_AssetKey = Annotated[
    str,
    Field(strict=True, pattern=f"^{_KEY_PART}(/{_KEY_PART})*$"),
    _expect(
        "give an asset key in quotes, as in 'lake/{namespace}/{table}'. There are no other "
        "placeholders",
        lambda key: key.to_user_string() if hasattr(key, "to_user_string") else key,
    ),
]


class _Section(BaseModel):
    # Dagster would refuse an unknown key itself, without suggesting the right one.
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)
    takes_options: ClassVar[bool] = False

    @classmethod
    def of(cls, given: object, *under: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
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

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [*cls.model_fields, *(Policy.model_fields if cls.takes_options else ())]
        if not isinstance(given := _as_options(given), Mapping):
            raise ValueError(f"must hold keys and values, such as {known[-1]}")
        for key in given:
            if key not in known:
                raise ValueError(no_such("option" if cls.takes_options else "key", key, known))
        return given


class Assets(_Section):
    """Templates, in which `{namespace}` and `{table}` stand for the parts of a table's name."""

    key: _AssetKey | None = None
    deps: (
        Annotated[list[_AssetKey], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
        | None
    ) = None
    group_name: (
        Annotated[
            str,
            Field(strict=True, pattern=f"^([A-Za-z0-9_]|{PLACEHOLDER})+$"),
            _expect("use letters, digits, _, and in quotes {namespace} or {table}"),
        ]
        | None
    ) = None


class OwnOptions(_Section):
    """What one entry of `tables` or `directories` changes. Its extra keys are those of `Policy`."""

    takes_options = True
    assets: Assets | None = None


class TableOptions(OwnOptions):
    maintenance: Annotated[_Steps, Field(default_factory=dict)]


class DirectoryOptions(OwnOptions):
    path: Annotated[_Name, _expect("must be a path, as in {logs: /data/logs}", os.fspath)] = Field(
        default="", validate_default=True
    )


class Executor(_Section):
    config: Annotated[dict[str, Any], _expect("must hold keys and values")] | None = None
    type: Any = None
    """An import path or, from Python, the executor itself."""


class Entry(NamedTuple):
    pattern: Pattern
    options: TableOptions


def _entries(tables: object) -> list[Entry]:
    if isinstance(tables, str) and len(names_in(tables)) > 1:
        _pattern(tables, "tables")  # Refused as a name, with the list that was meant.
    if isinstance(tables, str) or not isinstance(tables, Mapping | Sequence):
        raise ValueError("must list at least one name, as in [db.events], or map each to options")
    # In YAML it is natural to give options to just one item of a list.
    items = [tables] if isinstance(tables, Mapping) else tables
    pairs = (
        pair
        for item in items
        for pair in (item.items() if isinstance(item, Mapping) else [(item, None)])
    )
    return [
        Entry(_pattern(name, "tables"), TableOptions.of({} if own is None else own, "tables", name))
        for name, own in pairs
    ]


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
    raise InvalidPolicyError(
        f"{key} cannot hold {name!r}: give each table as namespace.table or namespace.*, with "
        "backticks around a part that has a dot in it, and quotes around a name like a number."
    )


def _setting(description: str, example: object, default: object = None) -> Any:
    return Field(default=default, description=description, examples=[example], repr=False)


class LakeConfig(_Section):
    catalog: Annotated[
        _Name,
        _expect(
            "must be a name, in quotes if it looks like a number or a switch. Leave the key out "
            "for the catalog `default`, and give settings as catalog_properties"
        ),
    ] = _setting("Its name, which is looked up as pyiceberg does.", "prod", "default")
    tables: Annotated[
        Sequence[Entry], PlainValidator(_entries, json_schema_input_type=list[Any] | dict[str, Any])
    ] = _setting(
        "Names or patterns, each with any options of its own.",
        ["shop.*", {"shop.events": {"quiet_period": "10m"}}],
        (),
    )
    exclude: Annotated[
        Sequence[Pattern],
        PlainValidator(
            lambda given: [_pattern(name, "exclude") for name in _listed(given)],
            json_schema_input_type=list[str],
        ),
    ] = _setting("Names or patterns that the patterns must not take.", ["shop.tmp_*"], ())
    directories: Annotated[
        dict[str, DirectoryOptions],
        BeforeValidator(_directories, json_schema_input_type=dict[str, Any]),
    ] = _setting("Folders of Parquet files, by name.", {"logs": "/data/logs"}, {})
    policy: _Options = _setting("Options for every table.", {"target_file_size": "256MB"}, {})
    catalog_properties: Annotated[dict[str, _Property], BeforeValidator(_properties)] = _setting(
        "Added to pyiceberg's own configuration.", {"token": "{{ env.CATALOG_TOKEN }}"}, {}
    )
    key_prefix: Annotated[
        Sequence[Annotated[StrictStr, Field(min_length=1)]],
        _expect("give a name or a list of them", _listed, list[str]),
    ] = _setting("Goes before every asset key.", "lake", ())
    assets: Assets | None = _setting(
        "The assets' key, group_name and deps.", {"deps": ["{namespace}/{table}"]}
    )
    start_sensors: Annotated[bool, _expect("give true or false")] = _setting(
        "Whether to rewrite and commit unasked.", True, False
    )
    max_runs_in_flight: Annotated[Count, Field(gt=0), _expect("give a number above 0")] = _setting(
        "The rewrite sensor's cap on unfinished runs.", 4, 8
    )
    cron_schedule: _Cron | None = _setting(
        "When to compact whatever needs it, in UTC.", "0 3 * * *"
    )
    maintenance: _Steps = _setting(
        "Which space to give back, for every table.", {"expire": True}, {}
    )
    maintenance_schedule: _Cron | None = _setting("When to maintain, in UTC.", "0 5 * * *")
    executor: (
        Annotated[
            Executor,
            BeforeValidator(lambda given: given if isinstance(given, Mapping) else {"type": given}),
        ]
        | None
    ) = _setting(
        "The executor of the jobs that rewrite.",
        {"type": "dagster.multiprocess_executor", "config": {"max_concurrent": 4}},
    )

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Mapping[str, Any]) -> Any:
        """A key with no value counts as left out, but never stands for the default catalog."""
        optional = cls.model_fields.keys() - {"catalog"}
        return {
            key: value for key, value in given.items() if value is not None or key not in optional
        }
