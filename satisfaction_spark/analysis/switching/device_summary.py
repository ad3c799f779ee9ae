"""Summarizes device switching: how each measure of a session changes when a person continues on another device."""

from functools import partial
from typing import Any

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import stats

from satisfaction_spark.core import privacy
from satisfaction_spark.core.documents.switching import DeviceTransition, PairedTest
from satisfaction_spark.core.hashing import is_sampled
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.switching.session_measures import PERFORMANCE_MEASURES
from satisfaction_spark.learning.switching.session_summaries import summarize_sessions
from satisfaction_spark.learning.tasks.label_matching import get_click_grades, get_external_labels
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_MAX_PEOPLE, _MIN_PEOPLE = 200_000, 6
_MAX_DIRECTIONS = 12
_RATING_TASKS = ("graded_satisfaction", "session_satisfaction")
_DIRECTION, _PERIODS = ("from", "to"), ("before", "after")
_EXACT_SUM_TYPE = pl.Decimal(38, 18)  # Unlike a sum of floats, its sum is independent of row order.


def find_rating_task(labels: DataFrame) -> str | None:
    rows = labels.where(F.col("task").isin(*_RATING_TASKS)).select("task").distinct().collect()
    return min((row["task"] for row in rows), key=_RATING_TASKS.index, default=None)


def summarize_labeled_sessions(context: FeatureContext, rating_task: str | None) -> pl.DataFrame:
    ratings = get_external_labels(context, rating_task, Unit.SESSION) if rating_task else None
    return summarize_sessions(context, get_click_grades(context), ratings)


def has_device_changes(searches: PartitionedFrame) -> bool:
    """Return whether the sessions of any account, or of any user without one, begin on different devices."""
    sessions = searches.filter(pl.col("search_number") == 1).select("device", key=pl.coalesce("account_id", "user_id"))
    devices = sessions.pipe(lambda rows: rows.drop_nulls().unique()).repartition("key")
    changes = devices.pipe(lambda rows: rows.unique().filter(pl.col("key").is_duplicated()))
    return not changes.reduce(lambda rows: rows.head(1)).is_empty()


def build_device_pair_table(pairs: PartitionedFrame) -> DataFrame:
    names = ("session_id", "device", *PERFORMANCE_MEASURES)
    return pairs.select(*(f"before_{name}" for name in names), *names, "gap_s").to_spark()


def describe_devices(pairs: PartitionedFrame, settings: Settings) -> list[DeviceTransition]:
    """Return each measure before and after the most frequent transitions, with Wilcoxon's test on per-person means.

    `pairs` is partitioned by `PERSON`. Counts and means are exact. Only the test uses a sample, of about `_MAX_PEOPLE`
    people in each direction.
    """
    people, min_people = pairs.pipe(_average_by_person), max(_MIN_PEOPLE, settings.privacy.min_users)
    sums = people.pipe(_sum_directions).repartition("from").pipe(lambda rows: rows.group_by(_DIRECTION).sum())
    if not (directions := sums.reduce(partial(_select_top_directions, min_people=min_people)).to_dicts()):
        return []
    # Each measure has its own sampling rate, so that a sparse measure is still tested.
    is_in_sample = [
        _is_direction(totals) & _is_paired(name) & is_sampled(pl.col(PERSON), _MAX_PEOPLE / totals[f"{name}_people"])
        for totals in directions
        for name in PERFORMANCE_MEASURES
        if totals[f"{name}_people"] >= _MIN_PEOPLE
    ]
    sample = people.filter(pl.any_horizontal(False, *is_in_sample)).collect().sort(PERSON)
    return [_describe_direction(totals, sample.filter(_is_direction(totals))) for totals in directions]


def _is_direction(totals: dict[str, Any]) -> pl.Expr:
    return pl.all_horizontal(pl.col(name) == totals[name] for name in _DIRECTION)


def _is_paired(measure: str) -> pl.Expr:
    return pl.all_horizontal(pl.col(PERSON, f"{measure}_before", f"{measure}_after").is_not_null())


def _average_by_person(pairs: pl.LazyFrame) -> pl.LazyFrame:
    """Return one row per direction and `PERSON`, with the mean of each measure before and after."""
    means = {
        f"{name}_{period}": pl.col(prefix + name).mean()
        for name in PERFORMANCE_MEASURES
        for prefix, period in zip(("before_", ""), _PERIODS, strict=True)
    }
    rows = pairs.sort("session_id").rename({"before_device": "from", "device": "to"})
    return rows.group_by(*_DIRECTION, PERSON).agg(pairs=pl.len().cast(pl.Int64), **means)


def _sum_directions(people: pl.LazyFrame) -> pl.LazyFrame:
    """Return additive sums per direction. Each measure counts the people with a value both before and after."""
    values = {"people": pl.col(PERSON).is_not_null().cast(pl.Int64), "pairs": pl.col("pairs")}
    for name in PERFORMANCE_MEASURES:
        values[f"{name}_people"] = _is_paired(name).cast(pl.Int64)
        for column in (f"{name}_{period}" for period in _PERIODS):
            values[column] = pl.when(_is_paired(name)).then(column).cast(_EXACT_SUM_TYPE)
    return people.select(*_DIRECTION, **values).group_by(_DIRECTION).sum()


def _select_top_directions(sums: pl.DataFrame, min_people: int) -> pl.DataFrame:
    rows = sums.filter(pl.col("people") >= min_people).filter(~privacy.is_personal(pl.col(name)) for name in _DIRECTION)
    return rows.sort(-pl.col("people"), *_DIRECTION).head(_MAX_DIRECTIONS)


def _describe_direction(totals: dict[str, Any], sample: pl.DataFrame) -> DeviceTransition:
    measures = {}
    for name in PERFORMANCE_MEASURES:
        if test := run_paired_test(sample.select(f"{name}_before", f"{name}_after").drop_nulls()):
            person_count = totals[f"{name}_people"]
            means = {period: float(totals[f"{name}_{period}"] / person_count) for period in _PERIODS}
            measures[name] = test.model_copy(update={**means, "people": person_count})
    return DeviceTransition(**{key: totals[key] for key in (*_DIRECTION, "people", "pairs")}, measures=measures)


def run_paired_test(rows: pl.DataFrame) -> PairedTest | None:
    if len(rows) < _MIN_PEOPLE:
        return None
    before, after = (column.to_numpy() for column in rows)
    p_value = float(stats.wilcoxon(before, after).pvalue) if (before != after).any() else 1.0
    return PairedTest(before=float(before.mean()), after=float(after.mean()), p_value=p_value, people=len(rows))
