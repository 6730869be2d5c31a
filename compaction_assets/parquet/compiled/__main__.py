"""Fill the cache of compiled loops, for instance while a container image is built."""

import gc
import os
import sys

from compaction_assets.parquet.compiled import library


def main() -> None:
    path = library.cache_file()
    if library.read_cache(path) is None:
        try:
            library.check_writable(path)
        except OSError as error:
            sys.exit(
                f"Cannot write to {path.parent}: {error.strerror}. "
                f"Set {library.CACHE_VARIABLE} to a folder that can be written."
            )
        # Settings for the user's own numba code, such as no bounds checks, must not reach ours.
        for name in [name for name in os.environ if name.startswith("NUMBA_")]:
            del os.environ[name]
        # The loops are optimized once, together, which takes half the time.
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_OPT="0")
        gc.set_threshold(100_000)
        from compaction_assets.parquet.compiled.build import object_code

        library.write_cache(path, object_code(library.target_machine()))
    print(f"The compiled loops are in {path}")


main()
