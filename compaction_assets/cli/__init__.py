"""The `compaction-assets` command. It never imports Dagster, and loads the engine only on use."""

import gc
import os
import signal
import sys


def main() -> None:
    # Imports make many objects that never die, and looking them over is a fifth of start-up.
    gc.set_threshold(50_000)
    # NumPy's linear algebra is never used, but its threads would spin while the run begins.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from compaction_assets.cli.commands import run

    # A scheduler's SIGTERM, or a closed terminal, deserves the same clean-up as Ctrl-C.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
