"""The one list of options. Flags, YAML keys and Dagster run config all derive from it."""

from compaction_assets.policy.compaction import ONLY_FOR, Policy
from compaction_assets.policy.maintenance import Maintenance

__all__ = ["ONLY_FOR", "Maintenance", "Policy"]
