"""The Dagster component. The tables that patterns match are its state, so loads need no catalog."""

import asyncio
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self
from uuid import uuid4

import dagster as dg
from dagster.components import DefsStateConfig, DefsStateConfigArgs
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, create_model
from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.catalog.patterns import names_in
from compaction_assets.lake.config import LakeConfig
from compaction_assets.lake.config_file import refuse_blanks, refuse_repeated_keys
from compaction_assets.lake.tables import FROM_ENVIRONMENT
from compaction_assets.orchestration import compat
from compaction_assets.orchestration.discovery import Discovery, decoded, encoded
from compaction_assets.orchestration.factory import assemble
from compaction_assets.orchestration.specs import CompactionAssetData

# A code server loads a project twice, and each thousand tables take seconds.
_last_assembled: dict[str, tuple[object, dg.Definitions]] = {}


@cache
def _attributes_model() -> type[BaseModel]:
    """The settings' types, for editors and `dg`. Any value may still be a template, so they are
    checked only once those are filled in.
    """
    fields: dict[str, Any] = {}
    for name, field in LakeConfig.model_fields.items():
        typed: Any = field.rebuild_annotation()
        shown = Field(field.default, description=field.description, repr=False)
        fields[name] = Annotated[typed | str | None, SkipValidation], shown
    state = Field(None, description="Where Dagster keeps the list of tables that patterns match.")
    changes = Field(None, description="Changes to each asset's spec, as in dagster-dbt.")
    fields["translation"] = str | compat.AssetAttributesModel | None, changes
    return create_model(
        "CompactionAttributes",
        __config__=ConfigDict(extra="allow"),
        defs_state=(DefsStateConfigArgs | None, state),
        **fields,
    )


class _ScaffoldParams(BaseModel):
    catalog: str = "default"
    tables: str = "my_namespace.my_table"
    """Names or patterns, with commas between them."""


class _Scaffolder(dg.Scaffolder[_ScaffoldParams]):
    @classmethod
    def get_scaffold_params(cls) -> type[_ScaffoldParams]:
        return _ScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[_ScaffoldParams]) -> None:
        given = request.params
        attributes = {"catalog": given.catalog, "tables": names_in(given.tables)}
        LakeConfig.of(attributes)
        dg.scaffold_component(request, attributes | {"start_sensors": False})


@dg.scaffold_with(_Scaffolder)
class CompactionComponent(dg.StateBackedComponent):
    """Compacts the Iceberg tables of one catalog, and Parquet directories.

    Its attributes are the arguments of `compaction_definitions`, and Dagster's `translation` and
    `defs_state`.

    Example:
        .. code-block:: yaml

            type: compaction_assets.CompactionComponent
            attributes:
              catalog: prod
              tables: [shop.*]
              start_sensors: true
    """

    def __init__(
        self,
        *,
        defs_state: DefsStateConfigArgs | None = None,
        translation: Callable[[dg.AssetSpec, CompactionAssetData], dg.AssetSpec] | None = None,
        **attributes: Any,
    ) -> None:
        self._translation = translation
        self._attributes = LakeConfig.of(attributes)
        self._discovery = Discovery(self._attributes)
        self._defs_state = defs_state or DefsStateConfigArgs.local_filesystem()
        self._found: list[Identifier] = []

    @classmethod
    def get_spec(cls) -> dg.ComponentTypeSpec:
        return dg.ComponentTypeSpec(tags=["iceberg", "parquet"])

    @classmethod
    def get_model_cls(cls) -> type[BaseModel]:
        return _attributes_model()

    @classmethod
    def load(cls, attributes: BaseModel | None, context: dg.ComponentLoadContext) -> Self:
        templates = context.resolution_context.at_path("attributes")
        typed = attributes.model_fields_set if attributes else set()
        given = {key: value for key, value in attributes or () if key in typed}
        # Its templates are filled in for each asset.
        changes = given.pop("translation", None)
        given = {key: _rendered(value, templates, (key,)) for key, value in given.items()}
        refuse_repeated_keys(context.path / "defs.yaml", cls.__name__)
        refuse_blanks(given)
        if changes:
            apply = compat.translator(changes, templates)
            given["translation"] = lambda spec, data: apply(spec, {**vars(data), "spec": spec})
        component = cls(**given)
        context.component_tree.mark_component_defs_state_key(
            defs_state_key=component.defs_state_config.key, loc=context.component_loc
        )
        return component

    def get_asset_spec(self, data: CompactionAssetData) -> dg.AssetSpec:
        """Override this to change an asset's spec. A `translation` is applied to the result."""
        return data.spec

    def _translated(self, data: CompactionAssetData) -> dg.AssetSpec:
        spec = self.get_asset_spec(data)
        return self._translation(spec, data) if self._translation else spec

    @property
    def defs_state_config(self) -> DefsStateConfig:
        return DefsStateConfig.from_args(self._defs_state, default_key=self._discovery.key)

    def write_state_to_path(self, state_path: Path) -> None:
        self._found = self._discovery.ask()
        # Another process may be reading it.
        draft = state_path.with_name(uuid4().hex)
        draft.write_bytes(encoded(self._found))
        draft.replace(state_path)

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return super().build_defs(context) if self._discovery.patterns else self._assembled([])

    def build_defs_from_state(
        self, context: dg.ComponentLoadContext, state_path: Path | None
    ) -> dg.Definitions:
        if (found := decoded(state_path.read_bytes() if state_path else "")) is None:
            # Otherwise a first deployment would show no table, and give no reason.
            asyncio.run(self.refresh_state(context.project_root))
            found = self._found
        return self._assembled(found)

    def _assembled(self, found: list[Identifier]) -> dg.Definitions:
        # What a translation's templates stand for may have changed since.
        inputs = type(self), self._attributes, found, self._translation
        last = _last_assembled.get(self._discovery.key)
        if last is None or last[0] != inputs:
            defs = assemble(self._attributes, found, self._translated)
            last = _last_assembled[self._discovery.key] = inputs, defs
        return last[1]


def _rendered(value: Any, templates: dg.ResolutionContext, path: tuple[str, ...]) -> Any:
    """Dagster would render every string, and so turn the name `2024.10` into a number."""
    if isinstance(value, Mapping):
        return {
            _rendered(key, templates, path): _rendered(inner, templates, (*path, str(key)))
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_rendered(inner, templates, path) for inner in value]
    if not isinstance(value, str) or not ("{{" in value or "{%" in value):
        return value
    if path[0] == "catalog_properties" and FROM_ENVIRONMENT.fullmatch(value):
        return value
    for name in FROM_ENVIRONMENT.findall(value):
        if name not in os.environ:
            raise InvalidPolicyError(
                f"{': '.join(path)} needs the environment variable {name}. Set it wherever "
                "Dagster loads this code."
            )
    return templates.resolve_value(value)
