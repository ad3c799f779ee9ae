"""Encodes the frequency of a query and its words on earlier days, with a frequency-based spelling correction."""

from typing import TypedDict, cast

import numpy as np
import polars as pl

from satisfaction_spark.core import privacy, spelling
from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import Moment
from satisfaction_spark.learning.features.lookup import TextIndex
from satisfaction_spark.learning.features.query_forms import (
    build_form_features,
    build_query_versions,
    count_version_characters,
    update_character_counts,
)
from satisfaction_spark.learning.features.units import select_unit_rows
from satisfaction_spark.learning.tasks.task import Task

# A count table has the cumulative `count` of each `text` through `day`, with a row only when the count doubles.
_TABLE_SCHEMA = pl.Schema({"text": pl.String, "day": pl.Int32, "count": pl.Int64})
_VERSIONS = ("original", "normalised")
_MAX_TEXTS = {"queries": 30_000, "words": 100_000}
text, day, count = pl.col("text"), pl.col("day"), pl.col("count")


class SerializedCounts(TypedDict):
    text: list[str]
    day: list[int]
    count: list[int]


@memoize
def _build_versions(context: FeatureContext) -> pl.DataFrame:
    return context.searches.select("row", day=pl.col("local_time").dt.epoch("d")).hstack(build_query_versions(context))


def _split_words(rows: pl.DataFrame, version: str) -> pl.DataFrame:
    words = rows.with_columns(text=pl.col(version).str.split(" ")).drop(version).explode("text")
    return words.filter(text.str.len_bytes() > 0)


@memoize
def _fit_frequencies(context: FeatureContext) -> dict[str, SerializedCounts]:
    """Count only searches that had results as typed, so that a nonzero frequency implies that the text matches."""
    settings = context.settings
    is_answered = (pl.col("result_count") > settings.no_answer.few_results).fill_null(True)
    is_counted = is_answered & ~pl.col("suggestion_applied").fill_null(False) & ~privacy.is_personal(pl.col("query"))
    rows = _build_versions(context).hstack(context.searches.select(privacy.PERSON, is_counted=is_counted))
    rows = rows.filter("is_counted")
    state = {"searches": rows.group_by("day").len("count").sort("day").select(day, count.cum_sum(), text=pl.lit(""))}
    for version in _VERSIONS:
        queries = rows.select(privacy.PERSON, "day", version)
        for kind, texts in (("queries", queries.rename({version: "text"})), ("words", _split_words(queries, version))):
            state[f"{version}_{kind}"] = _build_count_table(texts, _MAX_TEXTS[kind], settings.privacy.min_users)
    return {name: cast(SerializedCounts, table.to_dict(as_series=False)) for name, table in state.items()}


def _build_count_table(rows: pl.DataFrame, max_texts: int, min_users: int) -> pl.DataFrame:
    """Build a count table of the first `max_texts` texts to reach `min_users` people, each from the day it did."""
    # Most texts have too few rows to qualify. The others become an enum, which groups and sorts as integers.
    candidates = rows.group_by("text").len().filter(privacy.is_showable(text, pl.col("len"), min_users))
    rows = rows.with_columns(text.cast(pl.Enum(candidates["text"].sort()), strict=False)).drop_nulls("text")
    first_days = rows.drop_nulls(privacy.PERSON).group_by("text", privacy.PERSON).agg(day.min())
    users = first_days.group_by("text", "day").len("users")
    days = rows.group_by("text", "day").len("count").join(users, on=["text", "day"], how="left").sort("text", "day")
    days = days.with_columns(pl.col("count", "users").fill_null(0).cum_sum().over("text"))
    days = days.filter(pl.col("users") >= min_users)
    top_texts = days.filter(text.is_first_distinct()).sort(day, -count.cast(pl.Int64), text).head(max_texts)
    doublings = count.log(2).floor()
    days = days.join(top_texts, on="text", how="semi", maintain_order="left")
    return days.filter(text.ne_missing(text.shift()) | (doublings != doublings.shift())).select(_TABLE_SCHEMA.names())


class CountTable:
    """A count table, indexed by a packed (text ID, day) key."""

    def __init__(self, columns: SerializedCounts) -> None:
        table = pl.DataFrame(columns, _TABLE_SCHEMA)
        self.texts = table["text"].unique(maintain_order=True)
        self._index = TextIndex(self.texts)
        # The first entry matches no text, and precedes every key.
        self._keys = np.insert(self._build_keys(table), 0, np.iinfo(np.int64).min)
        self._counts = np.insert(table["count"].to_numpy(), 0, 0)

    def _build_keys(self, rows: pl.DataFrame) -> np.ndarray:
        return np.asarray((self._index.find_indices(rows["text"]) << 32) + rows["day"].to_numpy())

    def look_up(self, rows: pl.DataFrame) -> pl.Series:
        """Return the count of each row's `text` before its `day`."""
        keys = self._build_keys(rows)
        indices = np.searchsorted(self._keys, keys) - 1
        return pl.Series("count", self._counts[indices] * (self._keys[indices] >> 32 == keys >> 32))


# The tables of the last state, by its `id`. The entry references the state, so that the id is not reused.
_table_cache: dict[int, tuple[dict[str, CountTable], object]] = {}


def _load_tables(state: dict[str, SerializedCounts]) -> dict[str, CountTable]:
    """Index the tables of `state` once for consecutive calls, as from a served model or a scoring task."""
    if (entry := _table_cache.get(id(state))) is None:
        entry = {name: CountTable(columns) for name, columns in state.items()}, state
        _table_cache.clear()
        _table_cache[id(state)] = entry
    return entry[0]


def _count_words(rows: pl.DataFrame, version: str, table: CountTable) -> pl.DataFrame:
    words = _split_words(rows.select("row", "day", version), version)
    return words.with_columns(table.look_up(words))


def _find_corrections(words: pl.DataFrame, table: CountTable) -> pl.DataFrame:
    """For each word without a count before its day, return its `index` and the most frequent word one edit away."""
    unseen_words = words.select("day", term=text).with_row_index().filter(words["count"] == 0)
    unseen_terms = unseen_words.select("term", "day").unique()
    similar_terms = spelling.find_similar_terms(unseen_terms["term"], table.texts)
    candidates = unseen_terms.join(similar_terms, on="term").rename({"candidate": "text"})
    candidates = candidates.with_columns(table.look_up(candidates)).filter(count > 0)
    candidates = candidates.sort(-count, text).unique(["term", "day"], keep="first")
    return unseen_words.join(candidates, on=["term", "day"]).select("index", text, count)


def _correct_queries(queries: pl.Series, words: pl.DataFrame, table: CountTable) -> tuple[pl.Series, pl.DataFrame]:
    """Return `queries` and their counted `words`, with the corrections applied."""
    corrections = _find_corrections(words, table)
    indices = corrections["index"]
    words = words.with_columns(words[name].scatter(indices, corrections[name]) for name in ("text", "count"))
    is_corrected = pl.col("row").is_in(words["row"][indices].implode())
    corrected_queries = words.filter(is_corrected).group_by("row").agg(text.str.join(" "))
    return queries.clone().scatter(corrected_queries["row"], corrected_queries["text"]), words


def _summarize_word_counts(words: pl.DataFrame, row_count: int) -> dict[str, np.ndarray]:
    """Return the `total`, `mean` and `min` of each search's word counts, or NaN for a search without words."""
    rows, counts = words["row"].to_numpy(), words["count"].cast(pl.Float64).to_numpy()
    word_counts, minimums = np.bincount(rows, minlength=row_count), np.full(row_count, np.inf)
    np.minimum.at(minimums, rows, counts)
    totals = np.where(word_counts > 0, np.bincount(rows, counts, row_count), np.nan)
    return {"total": totals, "mean": totals / word_counts, "min": np.where(word_counts > 0, minimums, np.nan)}


def _apply_frequencies(state: dict[str, SerializedCounts], context: FeatureContext, task: Task) -> Columns:
    tables = _load_tables(state)
    rows = _build_versions(context)
    search_millions = tables["searches"].look_up(rows.select(day, text=pl.lit(""))) / 1e6
    words = {version: _count_words(rows, version, tables[f"{version}_words"]) for version in _VERSIONS}
    corrected, words["corrected"] = _correct_queries(
        rows["normalised"], words["normalised"], tables["normalised_words"]
    )
    rows = rows.with_columns(corrected=corrected)
    counts = update_character_counts(count_version_characters(context)["normalised"], rows["normalised"], corrected)
    columns = counts.select(
        **{f"corrected_{name}": value for name, (value, _) in build_form_features().items()}
    ).to_dict()
    for version, word_counts in words.items():
        query_table = tables["original_queries" if version == "original" else "normalised_queries"]
        columns[f"{version}_query_frequency"] = query_table.look_up(rows.select(day, text=version)) / search_millions
        for name, values in _summarize_word_counts(word_counts, len(rows)).items():
            columns[f"{version}_{name}_word_frequency"] = pl.Series(values) / search_millions
    return dict(select_unit_rows(context, task.unit, pl.DataFrame(columns)).to_dict())


ENCODER = Encoder(
    doc="How common the query and its words were on earlier days, per million searches that had an answer (Sarigil "
    "et al. 2017, table 10). VERSION is `original`, `normalised` or `corrected`. The correction is computed from the "
    "same counts: the engine's is not known until the query is submitted.",
    available_at=Moment.BEFORE_SUBMISSION,
    features={
        "VERSION_query_frequency": "The frequency of the whole query.",
        "VERSION_total_word_frequency, VERSION_mean_word_frequency, VERSION_min_word_frequency": "The sum, mean and "
        "minimum of its words' frequencies.",
        "corrected_NAME": "Each feature of `query_form`, for the corrected query.",
    },
    fit=lambda examples: _fit_frequencies(examples.context),
    apply=_apply_frequencies,
    uses_labels=False,
)
