"""Scores searches in one per-user pass, which also sums each user's totals by date for the scoring of later dates."""

from collections.abc import Collection, Mapping
from datetime import date
from functools import partial

import polars as pl
from pyspark.sql import DataFrame

from satisfaction_spark.core import tables
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.learning.features import user_totals
from satisfaction_spark.learning.features.context import UNREAD_COLUMNS, build_labeled_context
from satisfaction_spark.learning.features.units import get_id_column, get_unit_keys
from satisfaction_spark.learning.model import Model
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.tasks.task import get_task
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import open_persist_scope

type VersionedModels = Mapping[str, tuple[Model, str]]  # A model and its version, by name.


def score(
    searches: DataFrame, model: Model, settings: Settings = DEFAULT_SETTINGS, labels: DataFrame | None = None
) -> DataFrame:
    """Return `user_id`, `timestamp` and `score` per unit. The `switch` task reads users' histories from `labels`."""
    with open_persist_scope() as persist:
        context = SearchContext.from_dataframes(searches, labels, settings, persist)
        transform = build_scoring_transform(context, {model.task: (model, "unregistered")})
        return transform.build_tables(lambda blocks: blocks.localCheckpoint())[f"scores/{model.task}"]


def build_scoring_transform(
    context: SearchContext,
    models: VersionedModels,
    first_date: date = date.min,
    earlier_user_days: PartitionedFrame | None = None,
    has_user_days: bool = False,
) -> MultiOutputTransform:
    """Return the transform that produces `scores/NAME` for each of `models`, from `first_date` on.

    The users' earlier sessions are in the searches of `context`, or else are summed in `earlier_user_days`. With
    `has_user_days`, the transform also produces that table for the dates that it scores.
    """
    searches = context.enrich_searches(list_families(models)).select(pl.exclude(UNREAD_COLUMNS))
    if earlier_user_days:
        searches = searches.pipe(user_totals.add_earlier_totals, earlier_user_days)
    elif first_date > date.min:
        searches = searches.filter((pl.col("date").max() >= first_date).over("user_id"))
    schemas = {f"scores/{name}": _build_scores_schema(model) for name, (model, _) in models.items()}
    schemas |= {tables.USER_DAYS: user_totals.USER_DAYS_SCHEMA} if has_user_days else {}
    arguments = {"models": dict(models), "settings": context.settings, "first_date": first_date, "names": set(schemas)}
    return MultiOutputTransform(searches, partial(_score_partition, **arguments), schemas)


def list_families(models: VersionedModels) -> list[str]:
    return sorted({family for model, _ in models.values() for family in model.families})


def _build_scores_schema(model: Model) -> pl.Schema:
    id_column = get_id_column(get_task(model.task).unit)
    keys = {"user_id": pl.String, "timestamp": tables.UTC_DATETIME, id_column: pl.String}
    return tables.build_schema(keys, {"score": pl.Float64, "model_version": pl.String, "date": pl.Date})


def _score_partition(
    searches: pl.DataFrame, models: VersionedModels, settings: Settings, first_date: date, names: Collection[str]
) -> dict[str, pl.DataFrame]:
    context = build_labeled_context(searches, settings)
    if context.attributes.is_empty():  # The partition has only labels.
        return {}
    outputs = {
        f"scores/{name}": get_unit_keys(context, get_task(model.task).unit)
        .with_columns(score=model.predict(context), model_version=pl.lit(version))
        .select(_build_scores_schema(model).names())
        for name, (model, version) in models.items()
    }
    if tables.USER_DAYS in names:
        outputs[tables.USER_DAYS] = user_totals.summarize_user_days(context)
    return {name: rows.filter(pl.col("date") >= first_date) for name, rows in outputs.items()}
