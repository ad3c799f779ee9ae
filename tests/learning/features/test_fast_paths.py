"""The shortcuts in sorting, text counting and preprocessing give the same values as the direct computation."""

import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from satisfaction_spark.core import discovery, text
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.core.tables import HISTORY_COUNTS, PAST_IS_SHARED
from satisfaction_spark.learning.features import families
from satisfaction_spark.learning.features.context import UNREAD_COLUMNS, FeatureContext, mask_unshared_history
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.lookup import TextIndex
from satisfaction_spark.learning.features.query_forms import build_query_versions, count_characters
from satisfaction_spark.learning.features.timeline import sort_searches
from satisfaction_spark.learning.linear import FeaturePreprocessor
from tests.support import build_query, run_user_pass

SORT_KEYS = ("user_id", "timestamp", "search_number")


@pytest.fixture(scope="module")
def searches(simulated_tables):
    return run_user_pass(simulated_tables["events"])["searches"].sort(SORT_KEYS)


def test_searches_are_sorted_from_any_order(searches):
    by_date, shuffled = searches.sort("date", maintain_order=True), searches.sample(fraction=1, shuffle=True, seed=0)
    for rows in (searches, by_date, shuffled):
        assert_frame_equal(sort_searches(rows), searches)
    assert sort_searches(searches.clear()).is_empty()


def test_first_rows_match_the_stored_session_and_goal_ids(searches):
    rows = FeatureContext(searches, DEFAULT_SETTINGS).searches
    expected = rows.select(**{f"{name}_row": pl.col("row").min().over(f"{name}_id") for name in ("session", "goal")})
    assert_frame_equal(rows.select(expected.columns), expected)


def test_no_family_reads_the_unread_columns(searches):
    names = discovery.list_modules(families.__name__)
    expected, actual = (
        compute_features(FeatureContext(rows, DEFAULT_SETTINGS), Unit.CLICK, names)
        for rows in (searches, searches.drop(*UNREAD_COLUMNS, "session_id"))
    )
    assert_frame_equal(actual, expected)


def test_masking_the_history_leaves_the_source_context_unchanged():
    rows = run_user_pass([build_query(0, "sofa"), build_query(9, "rug")])["searches"]
    history = {f"_past_{name}": 8 for name in HISTORY_COUNTS} | {PAST_IS_SHARED: pl.col("query") == "rug"}
    context = FeatureContext(rows.with_columns(**history), DEFAULT_SETTINGS)
    for variant, expected in ((context, [8, 8]), (mask_unshared_history(context), [0, 8]), (context, [8, 8])):
        assert compute_features(variant, Unit.SEARCH, ["history"])["history.searches"].to_list() == expected


def test_only_queries_with_removable_terms_are_reduced():
    expected = {"red sofa": "red sofa", "the rug": "rug", "rug rug": "rug", f"tv {'x' * 21}": "tv", "4k-tv": "4k tv"}
    events = [build_query(100 * index, query) for index, query in enumerate(expected)]
    context = FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS)
    assert dict(build_query_versions(context).rows()) == expected


def test_characters_are_counted_in_plain_and_other_queries():
    counts = count_characters(pl.Series(["red sofa", "red  sofa ", "TV-4", "", None]))
    assert counts.select("words", "separators", "capitals", "digits").rows() == [
        (2, 1, 0, 0),
        (2, 3, 0, 0),
        (1, 1, 2, 1),
        (0, 0, 0, 0),
        (None, None, None, None),
    ]


def test_terms_are_counted_with_and_without_repeats():
    counts = text.count_shared_terms(pl.Series(["the red red sofa", "the sofa bed", "?", "sofa"]))
    assert counts.select("all_terms", "stop_words", "terms", "shared").rows() == [
        (4, 1, 2, 0),
        (3, 1, 2, 1),
        (0, 0, 0, 0),
        (1, 0, 1, 0),
    ]


def test_text_index_finds_only_its_texts():
    values = pl.Series(["rug", "lamp", None, ""])
    assert TextIndex(pl.Series(["", "rug"])).find_indices(values).tolist() == [1, -1, -1, 0]
    assert TextIndex(values.clear()).find_indices(values).tolist() == [-1] * 4
    with pytest.raises(ValueError, match="distinct"):
        TextIndex(pl.Series(["rug", "rug"]))


@pytest.mark.parametrize("other_value", [1, 254, 255, 256, -3, 0.5])
def test_preprocessing_is_the_same_for_small_counts_and_other_values(other_value):
    preprocessor = FeaturePreprocessor(["x", "x is missing"], medians=[1.5, 0], means=[1, 0.5], scales=[2, 0.5])
    matrix = preprocessor.transform(pl.DataFrame({"x": [0.0, 7.0, None, float(other_value)]}))
    logarithms = [0, math.log(8), 1.5, math.copysign(math.log1p(abs(other_value)), other_value)]
    np.testing.assert_allclose(matrix[:, 0], (np.array(logarithms) - 1) / 2, rtol=1e-6)
    assert matrix[:, 1].tolist() == [-1, -1, 1, -1]
