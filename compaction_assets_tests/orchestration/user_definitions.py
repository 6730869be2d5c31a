"""A code location whose executor would run far more steps at once than the policy allows."""

import dagster as dg

from compaction_assets import definitions

_executor = dg.multiprocess_executor.configured(
    {"max_concurrent": 16, "start_method": {"forkserver": {}}}
)
defs = dg.Definitions.merge(definitions.defs, dg.Definitions(executor=_executor))
