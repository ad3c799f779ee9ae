"""Builds the `rejects` table, and raises `UserError` for a log with too many rejected rows or no queries."""

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest import schema
from satisfaction_spark.ingest.events import EventLog, is_logged
from satisfaction_spark.ingest.log_profile import LogProfile
from satisfaction_spark.ingest.schema import EVENT_DATE, FORGOTTEN_REASON, PLACEHOLDER_REASON, RAW_ROW, ROW_STATUS


def build_rejects(rows: DataFrame, settings: Settings) -> DataFrame:
    is_rejected = F.col(ROW_STATUS).startswith("rejected:") & is_logged(rows)
    return rows.where(is_rejected).select(
        F.regexp_replace(ROW_STATUS, "^rejected:", "").alias("reason"),
        F.substring(RAW_ROW, 1, settings.limits.line_chars).alias("raw"),
        "user_id",
        F.col(EVENT_DATE).alias("date"),
    )


def require_usable_log(log: EventLog, profile: LogProfile) -> None:
    fact_counts = profile.fact_counts
    if not fact_counts.filter(fact="input")["rows"].sum():
        raise UserError("The input has no rows.")
    require_few_rejects(log, profile.rows, fact_counts, fail_if_all_rejected=True)
    actions = set(fact_counts.filter(fact="action")["key"])
    if "query" not in actions and (unknown_actions := sorted(actions - set(schema.ACTIONS))) and not log.is_partitioned:
        raise UserError(
            f"No row has the action `query`. The log's actions are: {', '.join(unknown_actions[:30])}. "
            "Map them to query and click in the config, as in input: {actions: {search: query}}."
        )
    if "query" in actions and "query" not in log.rows.columns and not log.is_partitioned:
        raise UserError("The log has query rows but no column `query`. Map it in the config's input.columns.")


def require_few_rejects(
    log: EventLog, rows: DataFrame, fact_counts: pl.DataFrame, fail_if_all_rejected: bool = False
) -> None:
    limits, row_count = log.settings.limits, int(fact_counts.filter(fact="input")["rows"].sum())
    reasons = fact_counts.filter(pl.col("fact") == "fate", pl.col("key").str.starts_with("rejected:"))
    reasons = reasons.group_by(pl.col("key").str.strip_prefix("rejected:")).agg(pl.col("rows").sum())
    reasons = reasons.sort("rows", "key", descending=True)
    expected_reasons = [*log.format.expected_rejects, PLACEHOLDER_REASON, FORGOTTEN_REASON]
    unexpected_reasons = reasons.filter(~pl.col("key").is_in(expected_reasons))
    is_all_rejected = fail_if_all_rejected and reasons["rows"].sum() == row_count
    max_rejects = max(limits.reject_rows, limits.reject_share * row_count)
    if not is_all_rejected and int(unexpected_reasons["rows"].sum()) <= max_rejects:
        return
    main_reason = (unexpected_reasons if len(unexpected_reasons) else reasons)["key"][0]
    example = build_rejects(rows, log.settings).where(F.col("reason") == main_reason).limit(1).collect()[0]["raw"] or ""
    hint = "Correct the input or its mapping" + ("." if is_all_rejected else ", or raise limits.reject_share.")
    if "timestamp" in main_reason:
        hint = "Check the time column, and input.time_format (a pattern such as dd.MM.yyyy HH:mm:ss)."
    summary = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.head(5).rows())
    raise UserError(
        f"{reasons['rows'].sum():,} of {row_count:,} rows are unusable, so nothing was published: {summary}.\n"
        f"Example row: {example[:400]}\n{hint}"
    )
