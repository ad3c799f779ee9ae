"""Defines `FeatureContext`, the input of every feature family, and memoization scoped to one context."""

import copy
from collections.abc import Callable, Hashable
from functools import cached_property, wraps
from typing import Concatenate
from weakref import WeakKeyDictionary

import polars as pl

from satisfaction_spark.core import privacy, tables
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import HISTORY_COUNTS, PAST_IS_SHARED
from satisfaction_spark.learning.features import timeline
from satisfaction_spark.learning.features.user_totals import TOTAL_COLUMNS
from satisfaction_spark.learning.switching.session_measures import BEHAVIOUR_MEASURES, PERFORMANCE_MEASURES

# Measures of the preceding session on another device, joined to the searches as `_before_NAME`.
_PREVIOUS_SESSION_MEASURES = [*PERFORMANCE_MEASURES, *BEHAVIOUR_MEASURES, "gap_s"]

# The columns of `searches` that no feature or baseline reads, so that scoring need not load them.
UNREAD_COLUMNS = (
    *("goal_id", "folded_s", "pages", "clicks", "sat_clicks", "quick_backs", "first_click_position"),
    *("time_to_click_s", "time_to_success_s", "conversions", "value", "abandoned"),
)

_OPTIONAL_COLUMNS = tables.build_schema(
    {f"_past_{name}": pl.Int64 for name in HISTORY_COUNTS},
    {f"_before_{name}": pl.Float64 for name in _PREVIOUS_SESSION_MEASURES},
    dict.fromkeys(["_before_device", "_before_next_device"], pl.String),
    TOTAL_COLUMNS,
    {"repeats": pl.Int32},  # Not stored by release 0.3.
)
_HISTORY_COLUMNS = pl.col([f"_past_{name}" for name in HISTORY_COUNTS])
_LABEL_SCHEMA = tables.build_schema(
    {"user_id": pl.String, "timestamp": tables.UTC_DATETIME},
    {"task": pl.String, "label": pl.Float64, "reason": pl.String},
)


class FeatureContext:
    """All searches of some users in time order, with the frames that `timeline` derives from them on first use.

    `external_labels` are rows of a label file, for the few features and labels that are computed from them.
    """

    def __init__(self, searches: pl.DataFrame, settings: Settings, external_labels: pl.DataFrame | None = None) -> None:
        self.settings = settings
        self.external_labels = _LABEL_SCHEMA.to_frame() if external_labels is None else external_labels
        searches = privacy.add_person(timeline.sort_searches(searches))
        # Attributes are stored separately, because their names could collide with working columns.
        self.attributes = searches.select("user_id", *tables.list_attributes(searches.columns))
        nulls = [pl.lit(None, dtype).alias(name) for name, dtype in _OPTIONAL_COLUMNS.items() if name not in searches]
        engine = searches.get_column("engine", default=None)
        searches = searches.with_columns(*nulls, _engine=pl.lit(engine, pl.String))
        # A served model must not store the history of a personal query, and batch scores must equal served scores.
        is_personal = searches.select(privacy.is_personal(pl.col("normalized_query"))).to_series()
        self.stored_searches = searches.with_columns(pl.when(~is_personal).then(_HISTORY_COLUMNS))

    @cached_property
    def indexed_searches(self) -> pl.DataFrame:
        return timeline.index_searches(self.stored_searches.drop(self.attributes.columns[1:]), self.settings)

    @cached_property
    def steps(self) -> pl.DataFrame:
        return timeline.build_steps(self.indexed_searches, self.settings)

    @cached_property
    def clicks(self) -> pl.DataFrame:
        return timeline.build_clicks(self.steps)

    @cached_property
    def searches(self) -> pl.DataFrame:
        return timeline.add_step_totals(self.indexed_searches, self.steps, self.clicks)


def build_labeled_context(rows: pl.DataFrame, settings: Settings) -> FeatureContext:
    """Split `rows` from Spark into the searches and any labels that `add_external_labels` appended to them."""
    if "_label" not in rows:
        return FeatureContext(rows, settings)
    labels = rows.filter(pl.col("search_id").is_null()).sort("_line")
    labels = labels.select("user_id", "timestamp", task="_task", label="_label", reason=pl.lit(None, pl.String))
    return FeatureContext(rows.drop("_task", "_label", "_line").drop_nulls("search_id"), settings, labels)


def memoize[**P, R](
    function: Callable[Concatenate[FeatureContext, P], R],
) -> Callable[Concatenate[FeatureContext, P], R]:
    """Cache results by context and arguments. A result that references its context prevents both from being freed."""
    caches = WeakKeyDictionary[FeatureContext, dict[Hashable, R]]()

    @wraps(function)
    def get_or_compute(context: FeatureContext, /, *args: P.args, **kwargs: P.kwargs) -> R:
        cache, key = caches.setdefault(context, {}), (args, *kwargs.items())
        if key not in cache:
            cache[key] = function(context, *args, **kwargs)
        return cache[key]

    return get_or_compute


def mask_unshared_history(context: FeatureContext) -> FeatureContext:
    """Return the same searches, with `_past_*` null where too few people contributed for a model to store it."""
    return _build_masked_context(context) or context


@memoize
def _build_masked_context(context: FeatureContext) -> FeatureContext | None:
    searches, is_shared = context.stored_searches, pl.col(PAST_IS_SHARED)
    if PAST_IS_SHARED not in searches or not searches["_past_searches"].filter(~searches[PAST_IS_SHARED]).count():
        return None
    # The timeline does not depend on `_past_*`, so the copy shares it.
    frames = {name: getattr(context, name) for name in ("stored_searches", "indexed_searches", "searches")}
    masked_context = copy.copy(context)
    for name, rows in frames.items():
        setattr(masked_context, name, rows.with_columns(pl.when(is_shared).then(_HISTORY_COLUMNS)))
    return masked_context
