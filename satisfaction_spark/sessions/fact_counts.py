"""Merges the per-date counts and fingerprints of a per-user pass, and hides rare names for privacy."""

from datetime import date

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core import privacy, tables
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.inference import OTHER_NAMES
from satisfaction_spark.ingest.schema import ACTIONS
from satisfaction_spark.sessions.counts import FINGERPRINT_FACT, MAX_USER_SEARCHES
from satisfaction_spark.spark.arrow import collect_frame

type Fingerprints = dict[date, str]


def collect_fact_counts(partition_counts: DataFrame) -> tuple[pl.DataFrame, Fingerprints]:
    """Merge rows of `tables.FACT_COUNTS`, and extract the fingerprint of each date's searches."""
    total = F.when(F.col("key") == MAX_USER_SEARCHES, F.max("rows")).otherwise(F.sum("rows"))
    counts = collect_frame(partition_counts.groupBy("date", "fact", "key").agg(total.alias("rows")))
    halves = counts.filter(fact=FINGERPRINT_FACT).sort("date", "key").group_by("date", maintain_order=True).agg("rows")
    fingerprints = {day: "".join(f"{half % 2**32:08x}" for half in sums) for day, sums in halves.iter_rows()}
    return counts.filter(pl.col("fact") != FINGERPRINT_FACT), fingerprints


def apply_privacy_rule(counts: pl.DataFrame, name_sources: DataFrame, settings: Settings) -> pl.DataFrame:
    """Merge the actions that too few people logged on a date into `OTHER_NAMES`, and add showable applications."""
    is_action = pl.col("fact") == "action"
    action_names = counts.filter(is_action)["key"].unique()
    names = name_sources.where((F.col("kind") != "action") | F.col("name").isin(*action_names, OTHER_NAMES))
    people = collect_frame(names.groupBy("date", "kind", "name").agg(F.count_distinct("person").alias("people")))
    shown_names = people.filter(privacy.is_showable(pl.col("name"), pl.col("people"), settings.privacy.min_users))
    shown_names = shown_names.select("date", fact="kind", key="name", rows=1).cast(tables.FACT_COUNTS)
    counts = counts.join(shown_names.rename({"rows": "is_shown"}), on=["date", "fact", "key"], how="left")
    is_hidden = is_action & ~pl.col("key").is_in(ACTIONS) & pl.col("is_shown").is_null()
    counts = counts.with_columns(key=pl.when(is_hidden).then(pl.lit(OTHER_NAMES)).otherwise("key")).drop("is_shown")
    return pl.concat([counts, shown_names.filter(fact="application")])
