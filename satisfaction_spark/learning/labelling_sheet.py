"""Builds the CSV sheet of session events and questions that raters fill in and `--labels` reads."""

import csv
import io
from collections.abc import Collection, Sequence

import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.tasks.task import Scale, get_task

_RATER_COLUMNS = ("session", "time", "what_happened", "question", "label", "reason")
_KEY_COLUMNS = ("task", "user_id", "timestamp", "sample_id")
_ACTION_TEXTS = {
    "convert": "converted",
    "page": "turned the page",
    "visit": "visited a page",
    "switch": "switched away",
    "exit": "left",
}
_TASK_FILTERS = {"good_abandonment": "abandoned", "switch_reason": "switched"}


def _concat_text(*parts: pl.Expr | str) -> pl.Expr:
    return pl.concat_str((pl.lit(part) if isinstance(part, str) else part for part in parts), ignore_nulls=True)


def build_labelling_sheet(context: FeatureContext, tasks: Sequence[str]) -> pl.DataFrame:
    """Return one row per event and question. Derived outcomes such as `failed` are omitted, to avoid biasing raters."""
    searches = context.searches.with_columns(session=pl.col("session_row").rle_id() + 1)
    keys = ["session", "user_id", "session_id", "session_start"]
    search_text = _concat_text(
        pl.format("searched for “{}”", "query"),
        pl.format(": {} results", "result_count"),
        pl.format(", suggested “{}”", "suggestion"),
        pl.when("answer_shown").then(pl.lit(", with a direct answer")),
    )
    click_text = _concat_text(
        "clicked result",
        pl.format(" {}", "position"),
        pl.format(" ({})", "result_id"),
        pl.format(" and stayed {} s", pl.col("dwell_s").round().cast(pl.Int64)),
    )
    is_click, action_text = pl.col("action") == "click", pl.col("action").replace(_ACTION_TEXTS)
    steps = context.steps.hstack(searches.select(keys)[context.steps["row"]])
    is_switched = pl.col("switched").any().over("session")
    session_ends = searches.with_columns(is_switched, timestamp="session_end").filter("is_last")
    rows_by_unit = {
        Unit.SEARCH: searches.select(*keys, "timestamp", "abandoned", what_happened=search_text),
        Unit.CLICK: steps.filter(is_click).select(*keys, "timestamp", what_happened="    " + click_text),
        None: steps.filter(~is_click).select(*keys, "timestamp", what_happened="    " + action_text),
        Unit.SESSION: session_ends.select(*keys, "timestamp", "switched", what_happened=pl.lit("end of the session")),
    }
    parts = [_add_questions(rows, unit, tasks) for unit, rows in rows_by_unit.items()]
    sheet = pl.concat(parts, how="diagonal_relaxed").sort("session", "timestamp", maintain_order=True)
    elapsed_s = (pl.col("timestamp") - pl.col("session_start")).dt.total_seconds()
    return sheet.with_columns(
        time=pl.format("{} s", elapsed_s),
        label=pl.lit(None, pl.String),
        reason=pl.lit(None, pl.String),
        timestamp=pl.col("timestamp").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"),
        sample_id="#" + pl.col("session_id"),
    ).select(*_RATER_COLUMNS, *_KEY_COLUMNS)


def _add_questions(rows: pl.DataFrame, unit: Unit | None, tasks: Sequence[str]) -> pl.DataFrame:
    """Repeat each row once per applicable task. A row without a question is kept, with a null `task`."""
    rows = rows.with_row_index("line")
    questions = [pl.DataFrame(schema={"line": pl.UInt32, "task": pl.String, "question": pl.String})]
    for name in (name for name in tasks if get_task(name).unit == unit):
        task = get_task(name)
        label_task = task.label_task or name
        scale = "1 to 5" if task.scale == Scale.GRADED else "1 yes, 0 no"
        question = f"{task.question} ({scale})"
        task_rows = rows.filter(_TASK_FILTERS.get(label_task, True))
        questions.append(task_rows.select("line", task=pl.lit(label_task), question=pl.lit(question)))
    rows = rows.join(pl.concat(questions), on="line", how="left", maintain_order="left_right")
    return rows.with_columns(what_happened=pl.when(pl.col("line").is_first_distinct()).then("what_happened"))


def encode_csv(sheet: pl.DataFrame) -> bytes:
    """Encode `sheet` as UTF-8 with a byte order mark for Excel, escaping cells that it would run as formulas."""
    escaped_sheet = sheet.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'${1}"))
    return escaped_sheet.write_csv().encode("utf-8-sig")


def remove_users(sheet: bytes, user_ids: Collection[str]) -> bytes:
    """Return the sheet without the rows of `user_ids`. Other rows keep their labels, separator and encoding."""
    text = sheet.decode(errors="surrogateescape")
    separator = max(",;\t", key=text.partition("\n")[0].count)
    prefixes = tuple(f"#{user_id}@" for user_id in user_ids)
    kept_rows = (
        row
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        if not any(cell.startswith(prefixes) and cell.rpartition("@")[0][1:] in user_ids for cell in row)
    )
    csv.writer(content := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(kept_rows)
    return content.getvalue().encode(errors="surrogateescape")
