"""Search-log analytics that find failing searches, measure their impact and rank the fixes.

Each stage is a function from DataFrames to DataFrames: `sessionize`, `metrics`, `mine`, `rescue`, `compare`, `train`
and `score`. `open_job` and the functions in `satisfaction_spark.stages` run the same stages on stored tables.
"""

import importlib
from typing import Any

# The module of each export. It is imported on first use, so that `--help` and a served model never load Spark.
_LAZY_EXPORTS = {
    "sessionize": "sessions.sessionizer",
    "metrics": "analysis.metrics.rates",
    "mine": "analysis.groups.mining",
    "rescue": "analysis.rescues.pipeline",
    "compare": "analysis.comparison.comparison",
    "train": "learning.training",
    "score": "learning.scoring",
    "simulate": "simulation.simulator",
    "open_job": "cli.job",
    "Settings": "core.settings",
    "load_settings": "core.settings",
    "UserError": "core.errors",
}
__all__ = list(_LAZY_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_EXPORTS[name]}"), name)
