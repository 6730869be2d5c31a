"""The `compaction-assets` command. It never imports Dagster, and loads the engine only on use."""

import signal
import sys


def main() -> None:
    from compaction_assets.cli.commands import run

    # A scheduler's SIGTERM, or a closed terminal, deserves the same clean-up as Ctrl-C.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
