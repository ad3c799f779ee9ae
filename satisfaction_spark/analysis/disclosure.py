"""Applies the privacy rule to a bounded set of candidate texts, and collects only those texts.

Every `searches` here has the column `privacy.PERSON`.
"""

from collections.abc import Callable
from functools import partial

import polars as pl
from pyspark.sql import SparkSession

from satisfaction_spark.analysis.catalogue import read_catalogue
from satisfaction_spark.analysis.coverage import Coverage
from satisfaction_spark.core import privacy, text
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.spark.arrow import CHUNK_ROWS, collect_frame, map_partitions
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_VALUE_SCHEMA = pl.Schema({"value": pl.String})


def find_disclosable_values(
    searches: PartitionedFrame, column: str, candidates: pl.Series, settings: Settings
) -> pl.Series:
    """Return the non-personal `candidates` that at least `privacy.min_users` people have in the attribute `column`."""
    safe_candidates = candidates.filter(~pl.select(privacy.is_personal(pl.lit(candidates))).to_series())
    return _find_shared_values(searches, pl.col(column), safe_candidates, settings.privacy.min_users)


def find_showable_queries(
    coverage: Coverage, candidates: pl.Series, members: PartitionedFrame | None = None
) -> pl.Series:
    """Return the normalized queries among `candidates` that pass the privacy rule.

    With `members`, a subset of the searches, `privacy.min_users` people must have typed the query within that subset.
    """
    settings = coverage.settings
    if members is not None:
        queries = _find_shared_values(members, pl.col(QUERY), candidates, settings.privacy.min_users)
    else:
        queries = (
            coverage.query_totals.look_up(candidates).filter("is_shared")[QUERY] if len(candidates) else candidates
        )
    return queries.filter(~flag_sensitive_texts(coverage.searches, queries, settings))


def find_showable_terms(searches: PartitionedFrame, candidates: pl.Series, settings: Settings) -> pl.Series:
    """Return the terms among `candidates` that are in the catalogue, or that `privacy.min_users` people typed.

    A query with an email address or a long number does not count, since the term may be part of either.
    """
    if candidates.is_empty():
        return candidates
    query = pl.col(QUERY)
    matches = searches.filter(query.str.contains_any(candidates.to_list())).filter(~privacy.is_personal(query))
    terms = _explode_values(matches, text.extract_terms(query))
    shared_terms = _find_shared_values(terms, pl.col("value"), candidates, settings.privacy.min_users)
    rare_terms = candidates.filter(~candidates.is_in(shared_terms.implode()))
    return pl.concat([shared_terms, _find_in_catalogue(searches.spark, text.extract_terms, rare_terms, settings)])


def flag_sensitive_texts(searches: PartitionedFrame, texts: pl.Series, settings: Settings) -> pl.Series:
    """Return whether each of `texts` contains an email address, or a long number that is not a product code."""
    rows = texts.to_frame("text").select(is_personal=privacy.is_personal(pl.col("text")), text="text")
    personal_indices = rows["is_personal"].arg_true()
    codes = rows[personal_indices].select(privacy.extract_code(pl.col("text"))).to_series()
    product_codes = _find_product_codes(searches, codes.drop_nulls().unique(), settings)
    return rows["is_personal"].scatter(personal_indices, ~codes.is_in(product_codes.implode()).fill_null(False))


def _find_product_codes(searches: PartitionedFrame, candidates: pl.Series, settings: Settings) -> pl.Series:
    """Return the `candidates` that `privacy.code_min_users` people typed and that are EAN-13s or in the catalogue."""
    if candidates.is_empty():
        return candidates
    query = pl.col(QUERY)
    numbers = _explode_values(searches.filter(query.str.contains(r"\d")), privacy.extract_numbers(query))
    codes = _find_shared_values(numbers, pl.col("value"), candidates, settings.privacy.code_min_users)
    is_valid = codes.to_frame().select(privacy.is_valid_ean13(pl.col("value"))).to_series()
    ean_codes, other_codes = codes.filter(is_valid), codes.filter(~is_valid)
    return pl.concat([ean_codes, _find_in_catalogue(searches.spark, privacy.extract_numbers, other_codes, settings)])


def _explode_values(searches: PartitionedFrame, values: pl.Expr) -> PartitionedFrame:
    return searches.pipe(lambda rows: rows.select(PERSON, value=values).explode("value", empty_as_null=False))


def _find_shared_values(rows: PartitionedFrame, value: pl.Expr, candidates: pl.Series, min_people: int) -> pl.Series:
    """Return the `candidates` that equal `value` in the rows of at least `min_people` people."""
    if candidates.is_empty():
        return candidates.alias("value")

    def sample_value_people(pairs: pl.DataFrame) -> pl.DataFrame:
        return pairs.unique().sort(PERSON, nulls_last=True).group_by("value").head(min_people).select(pairs.columns)

    pairs = rows.select(PERSON, value=value).filter(pl.col("value").is_in(candidates.implode()))
    counts = pairs.reduce(sample_value_people).group_by("value").agg(people=privacy.count_people())
    return counts.filter(pl.col("people") >= min_people)["value"]


def _find_in_catalogue(
    spark: SparkSession, tokenize: Callable[[pl.Expr], pl.Expr], candidates: pl.Series, settings: Settings
) -> pl.Series:
    """Return the `candidates` that `tokenize` extracts from a `result_id` or `text` of `relevance.documents`."""
    if candidates.is_empty() or not settings.relevance.documents:
        return candidates.clear()
    texts = (text.normalize_query(pl.col(name).fill_null("")) for name in ("result_id", "text"))
    transform = partial(_select_candidates, values=pl.concat_list(map(tokenize, texts)), candidates=candidates)
    documents = read_catalogue(spark, settings.relevance.documents, settings)
    return collect_frame(map_partitions(documents, transform, _VALUE_SCHEMA, CHUNK_ROWS // 10).distinct())["value"]


def _select_candidates(rows: pl.DataFrame, values: pl.Expr, candidates: pl.Series) -> pl.DataFrame:
    """Return each `value` of the list `values` that is in `candidates`."""
    exploded = rows.select(value=values).explode("value", empty_as_null=False)
    return exploded.filter(pl.col("value").is_in(candidates.implode()))
