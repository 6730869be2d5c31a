"""The one list of settings: the component's attributes, a file's keys, a function's arguments.

They are untyped here, because `settings` checks the values and explains them better.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy import no_such


def _setting(description: str, example: object, default: object = None) -> Any:
    return Field(default=default, description=description, examples=[example], repr=False)


class Attributes(BaseModel):
    # Dagster would refuse an unknown key itself, without suggesting the right one.
    model_config = ConfigDict(extra="allow")

    catalog: Any = _setting("Its name, which is looked up as pyiceberg does.", "prod", "default")
    tables: Any = _setting(
        "Names or patterns, each with any options of its own.",
        ["shop.*", {"shop.events": {"quiet_period": "10m"}}],
    )
    exclude: Any = _setting("Names or patterns that the patterns must not take.", ["shop.tmp_*"])
    directories: Any = _setting("Folders of Parquet files, by name.", {"logs": "/data/logs"})
    policy: Any = _setting("Options for every table.", {"target_file_size": "256MB"})
    catalog_properties: Any = _setting(
        "Added to pyiceberg's own configuration.", {"token": "{{ env.CATALOG_TOKEN }}"}
    )
    key_prefix: Any = _setting("Goes before every asset key.", "lake")
    assets: Any = _setting(
        "The assets' key, group_name and deps.", {"deps": ["{namespace}/{table}"]}
    )
    start_sensors: Any = _setting("Whether to rewrite and commit unasked.", True, False)
    max_runs_in_flight: Any = _setting("The rewrite sensor's cap on unfinished runs.", 4, 8)
    cron_schedule: Any = _setting("When to compact whatever needs it, in UTC.", "0 3 * * *")
    maintenance: Any = _setting("Which space to give back, for every table.", {"expire": True})
    maintenance_schedule: Any = _setting("When to maintain, in UTC.", "0 5 * * *")
    executor: Any = _setting(
        "The executor of the jobs that rewrite.",
        {"type": "dagster.multiprocess_executor", "config": {"max_concurrent": 4}},
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Attributes":
        """A key with no value counts as left out, but never stands for the default catalog."""
        refuse_unknown_keys(given, cls.model_fields)
        return cls(
            **{k: value for k, value in given.items() if value is not None or k == "catalog"}
        )


def refuse_unknown_keys(
    given: Mapping[Any, Any], known: Collection[str], under: str = "", noun: str = "key"
) -> None:
    for key in given:
        if key not in known:
            raise InvalidPolicyError(f"{under and under + ': '}{no_such(noun, key, known)}")
