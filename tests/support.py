"""Event builders and output readers shared by the tests."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.core.tables import UTC_DATETIME
from satisfaction_spark.ingest import schema
from satisfaction_spark.sessions.user_pass import sessionize_partition

START_TIME = datetime(2024, 3, 1, 10, tzinfo=UTC)


def get_timestamp(seconds):
    return START_TIME + timedelta(seconds=seconds)


def build_event(seconds, action, user="u", **values):
    return {"user_id": user, "timestamp": get_timestamp(seconds), "action": action, **values}


def build_query(seconds, text, **values):
    return build_event(seconds, "query", query=text, **values)


def build_click(seconds, **values):
    return build_event(seconds, "click", **values)


def build_event_frame(events):
    if isinstance(events, pl.DataFrame):
        return events
    rows = pl.DataFrame(events, infer_schema_length=None)
    dtypes = {"timestamp": UTC_DATETIME, **schema.OPTIONAL_COLUMNS}
    return rows.cast({name: dtypes.get(name, pl.String) for name in rows.columns})


def run_user_pass(events, settings=DEFAULT_SETTINGS, signals=frozenset(Signal)):
    """Run the per-user pass on `events` without Spark, and return its tables by name."""
    rows = build_event_frame(events).drop("date", strict=False)
    attributes = schema.list_event_attributes(rows.columns)
    values = [pl.col(name).fill_null("") for name in attributes] or [pl.lit("")]
    packed_events = rows.with_columns(
        time_us=pl.col("timestamp").dt.epoch("us"),
        attributes=pl.concat_str(values, separator=schema.ATTRIBUTE_SEPARATOR),
    )
    tables = sessionize_partition(
        packed_events.select(name for name in schema.PACKED_EVENTS if name in packed_events),
        attributes,
        LogMetadata(frozenset(signals)),
        settings,
    )
    sort_keys = {"searches": ["timestamp", "search_number"], "sessions": ["start"], "clicks": ["timestamp"]}
    return tables | {name: tables[name].sort("user_id", *keys, maintain_order=True) for name, keys in sort_keys.items()}


def count_row_statuses(tables):
    status_counts = tables["fact_counts"].filter(fact="fate").with_columns(pl.col("key").str.split(":").list.first())
    return dict(status_counts.group_by("key").agg(pl.col("rows").sum()).rows())


def read_table(output_directory, name):
    """Read the stored table `name` directly with Polars, sorted by its key columns."""
    rows = pl.read_parquet(
        Path(output_directory, name, "**/*.parquet"),
        hive_partitioning=None if _is_unpartitioned(output_directory, name) else True,
    )
    keys = [key for key in ("user_id", "timestamp", "start", "search_id", "position", "raw") if key in rows]
    return rows.sort(keys) if keys else rows


def _is_unpartitioned(output_directory, name):
    return not any(Path(output_directory, name).glob("date=*"))


def write_events(path, events):
    build_event_frame(events).write_parquet(path, mkdir=True)
    return path


DAY_S = 86_400


def build_day(day, user_count=20, failure_count=5, text="sofa", **values):
    """Build one search per user, `day` days after `START_TIME`. The first `failure_count` searches have no click."""
    events = []
    for index in range(user_count):
        seconds, user = day * DAY_S + 60 * index, f"user-{index}"
        events.append(build_query(seconds, text, user=user, **values))
        if index >= failure_count:
            events.append(build_click(seconds + 5, user=user, position=1 + index % 3))
    return events


def get_date(day):
    return (START_TIME + timedelta(days=day)).date()


def count_searches_by_date(output_directory):
    return dict(read_table(output_directory, "searches").group_by("date").len().sort("date").rows())


def get_overall_metric(output_directory, name):
    return read_table(output_directory, "metrics").filter(dimension="overall", metric=name)["estimate"].item()
