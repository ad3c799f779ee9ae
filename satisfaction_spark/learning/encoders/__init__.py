"""Feature families that are fitted, most of them on labels. Each module here declares an `ENCODER`.

The trainer fits them out of fold, so no label of a row or of its user leaks into that row's features.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from satisfaction_spark.core import discovery
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks.task import Task

type Columns = dict[str, pl.Series | np.ndarray]  # A column for each feature, with a row per unit.


@dataclass(frozen=True)
class Encoder[State]:
    doc: str
    available_at: Moment
    features: Mapping[str, str]  # Descriptions, by feature name.
    fit: Callable[[Examples], State]  # Returns plain JSON, which is logged to MLflow and must hold no personal data.
    apply: Callable[[State, FeatureContext, Task], Mapping[str, pl.Series | np.ndarray]]
    unit: Unit | None = None  # The only supported unit, or None for all units.
    uses_labels: bool = True  # If false, it is fitted once, and must itself prevent leakage from later data.
    needs_earlier_searches: bool = False  # Whether `apply` reads earlier sessions other than through `user_totals`.


def list_encoders() -> list[str]:
    return discovery.list_modules(__name__)


def get_encoder(name: str) -> Encoder[Any]:
    encoder: Encoder[Any] = discovery.load_declaration(__name__, name, "ENCODER")
    return encoder


@memoize
def _get_feature_cache(context: FeatureContext, name: str, unit: Unit) -> dict[int, tuple[pl.DataFrame, object]]:
    """Return features by `id(state)`. Each entry references its state, so that the id is not reused."""
    return {}


def apply_encoder(name: str, state: object, context: FeatureContext, task: Task) -> pl.DataFrame:
    cache = {} if get_encoder(name).uses_labels else _get_feature_cache(context, name, task.unit)
    if id(state) not in cache:
        columns = get_encoder(name).apply(state, context, task).items()
        features = [pl.Series(f"{name}.{key}", values).cast(pl.Float32).fill_nan(None) for key, values in columns]
        cache[id(state)] = pl.DataFrame(features), state
    return cache[id(state)][0]
