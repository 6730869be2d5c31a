"""The `compaction-assets` command. It never imports Dagster, and loads the engine only to use it."""


def main() -> None:
    from compaction_assets.cli.commands import program

    program(prog_name="compaction-assets")
