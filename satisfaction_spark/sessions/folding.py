"""Assigns each event to a search: links it to a query row, then merges (folds) query rows into searches."""

import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.sessions.boundaries import US_PER_S, fill_forward, get_previous, time_us

action = pl.col("action")
is_query_row = pl.col("text").is_not_null()


def assign_searches(events: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `search`, the index of the row's search or null if it has none, `is_page_turn` and `is_requery`."""
    normalized_text = text.normalize_query(pl.when(action == "query").then("query"))
    blank_queries = pl.DataFrame({"query": ["", *settings.input.blank_queries]})
    blank_texts = blank_queries.select(text.normalize_query(pl.col("query")))
    is_blank = pl.col("text").is_in(blank_texts.to_series().implode())
    events = events.with_columns(text=normalized_text).with_columns(text=pl.when(~is_blank).then("text"))
    events = _add_query_indices(events, settings)
    clicked_indices = events.filter(action == "click")["query_index"].drop_nulls()
    queries = events.select("query_index", "window_id", "time_us", "text", "page", "engine").filter(is_query_row)
    was_clicked = pl.repeat(False, len(queries), eager=True).scatter(clicked_indices, True)
    queries = _add_fold_flags(queries.with_columns(was_clicked=was_clicked), settings)
    search = (~queries["is_folded"]).cum_sum() - 1
    flag_names = ("is_page_turn", "is_requery")
    flags = {name: is_query_row & pl.lit(queries[name]).gather(pl.col("query_index")) for name in flag_names}
    return events.with_columns(search=pl.lit(search).gather(pl.col("query_index")), **flags)


def _add_query_indices(events: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `query_index`: the query row that this row follows or, for a click or conversion, references by id."""
    events = events.with_columns(query_row_index=pl.when(is_query_row).then(is_query_row.cum_sum() - 1))
    events = events.with_columns(query_index=fill_forward(pl.col("query_row_index"), "window_id"))
    if events["query_id"].null_count() == len(events):
        return events
    referenced_index, referenced_start_us = (
        value.forward_fill().over("user", "query_id")
        for value in (pl.col("query_row_index"), pl.when(is_query_row).then("start_us"))
    )
    is_within_max_hours = time_us - referenced_start_us <= settings.sessions.max_hours * 3600 * US_PER_S
    references_query = action.is_in(["click", "convert"]) & pl.col("query_id").is_not_null()
    valid_index = pl.when(is_within_max_hours).then(referenced_index)
    return events.with_columns(query_index=pl.when(references_query).then(valid_index).otherwise("query_index"))


def _add_fold_flags(queries: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `is_folded`, whether the query row continues the previous row's search, `is_page_turn` and `is_requery`."""
    current_text, previous_text, page = pl.col("text"), pl.col("previous"), pl.col("page").fill_null(1)
    is_same_engine = (pl.col("engine") == pl.col("engine").shift()).fill_null(True)
    queries = queries.with_columns(
        previous=pl.when(is_same_engine).then(get_previous(current_text, "window_id")),
        is_recent=time_us.diff() <= settings.sessions.fold_s * US_PER_S,
    )
    is_recent, is_same = pl.col("is_recent"), (current_text == previous_text).fill_null(False)
    is_new_page = page != page.shift()
    is_requery = is_same & ~is_new_page & ~is_recent if settings.input.repeats_are_pages else pl.lit(False)
    queries = queries.with_columns(is_requery=is_requery, is_page_turn=is_requery | (is_same & is_new_page))
    queries = queries.with_columns(is_repeat=pl.col("is_page_turn") | (is_same & is_recent))
    queries = queries.with_columns(is_folded=pl.col("is_repeat") | _is_keystroke(settings))
    return _fold_retyped_searches(queries) if settings.input.repeats_are_pages else queries


def _is_keystroke(settings: Settings) -> pl.Expr:
    """Return whether the row replaces the previous query, which had no click and no page turn in any of its rows."""
    current_text, previous_text = pl.col("text"), pl.col("previous")
    interaction_count = (pl.col("was_clicked") | pl.col("is_page_turn")).cum_sum()
    count_before_run = pl.when(~pl.col("is_repeat")).then(interaction_count.shift(fill_value=0)).forward_fill()
    can_replace = (interaction_count == count_before_run).shift()
    recent_text = pl.when(can_replace & pl.col("is_recent")).then(previous_text)
    is_prefix_edit = current_text.str.starts_with(recent_text) | recent_text.str.starts_with(current_text)
    is_fast_edit = is_prefix_edit | text.is_small_edit(recent_text, current_text)
    typed_text = pl.when(can_replace & (time_us.diff() <= settings.sessions.typing_s * US_PER_S)).then(previous_text)
    added_text = pl.when(current_text.str.starts_with(typed_text)).then(current_text.str.strip_prefix(typed_text))
    return is_fast_edit.fill_null(False) | added_text.str.contains(r"^[^ ]").fill_null(False)


def _fold_retyped_searches(queries: pl.DataFrame) -> pl.DataFrame:
    """Fold keystrokes that end in the previous search's text into that search, as a repeat."""
    is_last_row = ~pl.col("is_folded").shift(-1, fill_value=False)
    final_text = pl.when(is_last_row).then("text").backward_fill()
    is_retyped = ~pl.col("is_folded") & (final_text == pl.col("previous")).fill_null(False)
    return queries.with_columns(pl.col("is_folded", "is_page_turn", "is_requery") | is_retyped)
