"""All that we use of Dagster's private modules. Its own integrations use the same."""

# Loaded once for a run instead of once for each step. A name that no longer exists is ignored.
STORAGE_MODULES = [f"dagster._core.storage.{name}" for name in ("event_log", "runs", "schedules")]


def noted_by_code_server(key: str) -> str:
    """Empty outside a run."""
    # Imported late, so that only table patterns depend on it.
    from dagster._core.definitions import definitions_load_context as loading

    load = loading.DefinitionsLoadContext.get()
    is_run = load.load_type == loading.DefinitionsLoadType.RECONSTRUCTION
    return str(load.reconstruction_metadata.get(key, "")) if is_run else ""


def note_for_runs(key: str, text: str) -> None:
    from dagster._core.definitions import definitions_load_context as loading

    loading.DefinitionsLoadContext.get().add_to_pending_reconstruction_metadata(key, text)
