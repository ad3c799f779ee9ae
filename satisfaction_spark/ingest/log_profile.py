"""Scans the log once before the per-user pass, to mark the rows to exclude and to count what `inference` needs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date

import polars as pl
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core import tables
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest import bots, inference, schema
from satisfaction_spark.ingest.events import EventLog, build_date_column, is_logged
from satisfaction_spark.ingest.inference import DailyCounts
from satisfaction_spark.ingest.schema import EVENT_DATE, PARTITION_DATE, ROW_STATUS, UNPARSED_COLUMNS
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.session import PersistFunction

_MAX_LISTED_ACTIONS = 100
_DIGIT_USER = "_digit_user"  # The `user_id` if it is one digit, else null.


@dataclass(frozen=True)
class LogProfile:
    rows: DataFrame  # The log's rows with their `EVENT_DATE`, and a `ROW_STATUS` for those that are excluded.
    fact_counts: pl.DataFrame  # With the schema `tables.FACT_COUNTS`.
    metadata: LogMetadata
    wrong_clock_dates: Collection[date]


def _sum_rows() -> Column:
    return F.sum("rows").alias("rows")


def get_application(rows: DataFrame) -> Column:
    return F.coalesce(F.trim("application"), F.lit("")) if "application" in rows.columns else F.lit("")


def hash_name_column(name: Column) -> Column:
    """Return `inference.hash_name` as text."""
    return F.crc32(name.cast("binary")).cast("string")


def profile_log(
    log: EventLog, persist: PersistFunction, stored_counts: DailyCounts | None = None, dates: Collection[date] = ()
) -> LogProfile:
    """Profile `log` for the requested `dates`. `stored_counts` has the counts of the stored dates that are retained."""
    rows, settings = _add_date_and_status(log, persist), log.settings
    aggregates = persist(_aggregate_events(rows, settings))
    groups = aggregates.dropna(subset=EVENT_DATE).groupBy(F.col(EVENT_DATE).alias("date"), _DIGIT_USER)
    row_facts = pl.concat(_build_row_facts(collect_frame(groups.agg(_sum_rows()))))
    daily_counts = inference.build_daily_counts(row_facts) | (stored_counts or {})
    wrong_clock_dates = inference.find_wrong_clock_dates(daily_counts, settings.audit)
    if {day for day in dates if str(day) in daily_counts} <= wrong_clock_dates:  # Only these dates were requested.
        wrong_clock_dates -= set(dates)
    is_zero_placeholder = inference.is_zero_user_placeholder(daily_counts, settings.audit)
    rows, aggregates = (_reject_inferred(frame, wrong_clock_dates, is_zero_placeholder) for frame in (rows, aggregates))
    fact_counts = _count_facts(aggregates, settings)
    if fact_counts.filter(fact="input")["rows"].sum() > bots.get_min_row_limit(settings):
        sample = aggregates.where(F.col(ROW_STATUS).isNull()).dropna(subset="user_id")
        candidates = persist(bots.find_high_volume_users(sample.withColumnRenamed(EVENT_DATE, "day"), settings))
        if not candidates.isEmpty():
            events = rows.where(F.col(ROW_STATUS).isNull()).join(F.broadcast(candidates), "user_id", "left_semi")
            user_days = events.select("user_id", F.col(EVENT_DATE).alias("day"))
            bot_days = persist(bots.find_over_limit_days(user_days, settings)).withColumnRenamed("day", EVENT_DATE)
            counts = bot_days.groupBy(F.col(EVENT_DATE).alias("date"), F.col("fate").alias("key")).agg(_sum_rows())
            status_counts = collect_frame(counts).with_columns(fact=pl.lit("fate"))
            fact_counts = pl.concat([fact_counts, status_counts], how="diagonal")
            statuses = bot_days.select("user_id", EVENT_DATE, F.col("fate").alias("_bot_status"))
            rows = rows.join(F.broadcast(statuses), ["user_id", EVENT_DATE], "left")
            rows = rows.withColumn(ROW_STATUS, F.coalesce(ROW_STATUS, "_bot_status")).drop("_bot_status")
    daily_counts = inference.build_daily_counts(fact_counts.drop_nulls("date")) | (stored_counts or {})
    position_bases = inference.infer_position_bases(daily_counts, settings)
    metadata = LogMetadata(inference.infer_signals(daily_counts), position_bases, is_zero_placeholder)
    return LogProfile(rows.drop(_DIGIT_USER), fact_counts, metadata, wrong_clock_dates)


def _add_date_and_status(log: EventLog, persist: PersistFunction) -> DataFrame:
    event_date = build_date_column(log.settings.input.time_zone)
    status = F.concat(F.lit("rejected:"), F.col(schema.REJECT_REASON))
    digit_user = F.when(F.col("user_id").isin(*"0123456789"), F.col("user_id"))
    rows = log.rows.withColumns({EVENT_DATE: event_date, ROW_STATUS: status, _DIGIT_USER: digit_user})
    if "user_agent" not in rows.columns:
        return rows
    crawlers = persist(bots.find_crawlers(rows, log.settings)).withColumn("_bot_status", F.lit("bot:user_agent"))
    rows = rows.join(F.broadcast(crawlers), "user_agent", "left")
    return rows.withColumn(ROW_STATUS, F.coalesce(ROW_STATUS, "_bot_status")).drop("_bot_status")


def _aggregate_events(rows: DataFrame, settings: Settings) -> DataFrame:
    """Aggregate `rows` in the only full scan. The rest of the profile is computed from this small result."""

    def get_column(name: str) -> Column:
        return F.col(name) if name in rows.columns else F.lit(None).cast("int")

    keys = {
        name: F.col(name) for name in (EVENT_DATE, ROW_STATUS, PARTITION_DATE, UNPARSED_COLUMNS, _DIGIT_USER, "action")
    }
    keys |= {
        "application": F.when(get_column("position").isNotNull(), get_application(rows)),
        "engine": get_column("engine").cast("string"),
        "user_id": bots.sample_user_id(settings),
    }
    measures = {"logged": is_logged(rows)}
    measures |= {name: get_column(name) for name in ("position", "dwell_s", "result_count")}
    projection = rows.select(*(value.alias(name) for name, value in (keys | measures).items()))
    return projection.groupBy(*keys).agg(
        F.count_if("logged").alias("rows"),
        F.count_if(F.col("position") == 0).alias("position_0"),
        F.count_if(F.col("position") == 1).alias("position_1"),
        F.count("position").alias("positions"),
        F.count("dwell_s").alias("dwells"),
        F.count("result_count").alias("result_counts"),
    )


def _build_row_facts(counts: pl.DataFrame) -> Iterator[pl.DataFrame]:
    yield _build_fact(counts, "input", pl.lit("rows"))
    yield _build_fact(counts, "digit_user", pl.col(_DIGIT_USER))


def _build_fact(counts: pl.DataFrame, fact: str, key: pl.Expr, count_column: str = "rows") -> pl.DataFrame:
    rows = counts.select("date", fact=pl.lit(fact), key=key, rows=count_column)
    return rows.cast(tables.FACT_COUNTS).drop_nulls("key").filter(pl.col("rows") > 0)


def _reject_inferred(frame: DataFrame, wrong_clock_dates: Collection[date], is_zero_placeholder: bool) -> DataFrame:
    """Reject the rows of `frame`, events or their aggregates, that have the placeholder user 0 or a wrong clock.

    A row with a wrong clock is assigned its partition's date, or null.
    """
    status, is_rejected = F.col(ROW_STATUS), F.coalesce(F.col(ROW_STATUS).startswith("rejected:"), F.lit(False))
    if is_zero_placeholder:
        is_placeholder = (F.col(_DIGIT_USER) == "0") & ~is_rejected
        new_status = F.when(is_placeholder, f"rejected:{schema.PLACEHOLDER_REASON}").otherwise(status)
        frame = frame.withColumn(ROW_STATUS, new_status)
    if wrong_clock_dates:
        is_wrong_clock = F.col(EVENT_DATE).isin(*wrong_clock_dates)
        partition_date = F.when(~F.col(PARTITION_DATE).isin(*wrong_clock_dates), F.col(PARTITION_DATE))
        new_status = F.when(is_wrong_clock & ~is_rejected, f"rejected:{schema.WRONG_CLOCK_REASON}").otherwise(status)
        event_date = F.when(is_wrong_clock, partition_date).otherwise(F.col(EVENT_DATE))
        frame = frame.withColumns({ROW_STATUS: new_status, EVENT_DATE: event_date})
    return frame


def _count_facts(aggregates: DataFrame, settings: Settings) -> pl.DataFrame:
    # An incorrect mapping can assign every row a distinct action, so rare actions are merged into `OTHER_NAMES`.
    action_counts = aggregates.groupBy("action").agg(_sum_rows())
    top_actions = action_counts.orderBy(F.desc("rows"), "action").limit(_MAX_LISTED_ACTIONS)
    listed_actions = [*schema.ACTIONS, *collect_frame(top_actions)["action"].drop_nulls()]
    _check_application_count(aggregates, settings)
    keys = {
        "date": F.col(EVENT_DATE),
        "action": F.when(F.col("action").isin(listed_actions), F.col("action")).otherwise(inference.OTHER_NAMES),
        "application": hash_name_column(F.col("application")),
    }
    position_facts = ("position_0", "position_1", "positions")
    count_names = ("rows", *position_facts, "dwells", "result_counts")
    key_columns = [value.alias(name) for name, value in keys.items()]
    measures = [F.sum(name).alias(name) for name in count_names]
    measures += [F.min("engine").alias("min"), F.max("engine").alias("max")]
    counts = collect_frame(aggregates.groupBy(*key_columns, ROW_STATUS, UNPARSED_COLUMNS, _DIGIT_USER).agg(*measures))
    usable_counts = counts.filter(pl.col(ROW_STATUS).is_null())
    unreadable_names = pl.col(UNPARSED_COLUMNS).str.strip_chars().str.split(" ")
    unreadable_counts = (
        usable_counts.drop_nulls(UNPARSED_COLUMNS).with_columns(unreadable_names).explode(UNPARSED_COLUMNS)
    )
    return pl.concat(
        [
            *_build_row_facts(counts),
            _build_fact(counts, "fate", pl.col(ROW_STATUS)),
            _build_fact(usable_counts, "action", pl.col("action")),
            _build_fact(unreadable_counts, "unreadable", pl.col(UNPARSED_COLUMNS)),
            *(_build_fact(usable_counts, name, pl.col("application"), name) for name in position_facts),
            _build_signal_facts(usable_counts, settings),
        ]
    )


def _check_application_count(aggregates: DataFrame, settings: Settings) -> None:
    limit = settings.limits.attribute_values
    if aggregates.select("application").dropna().distinct().limit(limit + 2).count() > limit + 1:
        raise UserError(
            f"The column `application` has over {limit:,} values, and each has its own position base. Map it to "
            "another name with input.columns, or raise limits.attribute_values."
        )


def _build_signal_facts(counts: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return a count of 1 for each signal of a date, and for the first and last of its engines by name."""
    action, is_click = pl.col("action"), pl.col("action") == "click"
    conditions = {
        Signal.CLICKS: is_click,
        Signal.DWELL: is_click & ((pl.col("dwells") > 0) | (settings.input.click_times is not False)),
        Signal.POSITIONS: is_click & (pl.col("positions") > 0),
        Signal.RESULT_COUNTS: (action == "query") & (pl.col("result_counts") > 0),
        Signal.CONVERSIONS: action == "convert",
        Signal.SWITCHES: action == "switch",
    }
    keys = {(day, signal.value) for signal, condition in conditions.items() for day in counts.filter(condition)["date"]}
    engines = counts.drop_nulls("min").group_by("date").agg(pl.col("min").min(), pl.col("max").max())
    for day, *names in engines.iter_rows():
        keys |= {(day, f"{inference.ENGINE_PREFIX}{inference.hash_name(name)}") for name in names}
    return pl.DataFrame([(day, "signal", key, 1) for day, key in keys], tables.FACT_COUNTS, orient="row")
