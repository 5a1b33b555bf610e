"""The workloads, by name and by set."""

import workloads
import workloads_models

SETS = {"basic": workloads.WORKLOADS, "models": workloads_models.WORKLOADS}
WORKLOADS = SETS["basic"] | SETS["models"]
