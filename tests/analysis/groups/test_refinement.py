"""Tests of group validation on later days, refinement and phrase categories."""

from datetime import timedelta

import polars as pl
import pytest

from satisfaction_spark.analysis.groups.categories import normalize_categories
from satisfaction_spark.analysis.groups.items import Itemizer
from satisfaction_spark.core.attributes import AttributeProfile
from tests.analysis.groups.test_mining import (
    build_failure_rate,
    generate_searches,
    is_mobile,
    market,
    mine_groups,
    query,
)
from tests.support import START_TIME

day_index = pl.int_range(pl.len()) % 20
is_later, is_cover = day_index >= 15, query.str.ends_with("cover")
varied_query = pl.format(
    "sofa {}",
    pl.when(pl.row_index() % 3 == 0).then(pl.lit("cover")).otherwise(pl.format("v{}", pl.row_index() % 211)),
)


def assign_dates(searches):
    return searches.with_columns(date=START_TIME.date() + day_index * timedelta(days=1)).with_columns(
        pl.col("date").cast(pl.Date)
    )


def test_groups_are_validated_on_later_days_and_report_lost_conversions(spark):
    injected_groups = {
        "confirmed": query == "sofa",
        "unconfirmed": (query == "lamp") & ~is_later,
        "unchecked": (query == "rug") & is_later,
    }
    searches = assign_dates(
        generate_searches(build_failure_rate(*zip(injected_groups.values(), (0.5, 0.6, 0.99), strict=True)))
    )
    searches = searches.with_columns(conversions=(~pl.col("failed") & (day_index % 3 == 0)).cast(int))
    groups = {row["conditions"][0]: row for row in mine_groups(spark, searches).to_dicts()}
    assert [groups[f"term={term}"]["later_check"] for term in ("sofa", "lamp", "rug")] == list(injected_groups)
    sofa_searches = searches.filter(query == "sofa")
    assert groups["term=sofa"]["conversions_lost"] == pytest.approx(
        len(sofa_searches) * searches["conversions"].mean() - sofa_searches["conversions"].sum()
    )
    assert groups["term=sofa"]["later_failure_rate"] == pytest.approx(
        searches.filter(is_later, query == "sofa")["failed"].mean()
    )
    assert all(not row["refinement"] for row in groups.values())


def test_a_negated_term_refines_a_group(spark):
    is_affected = (market == "a") & ~is_cover
    searches = assign_dates(
        generate_searches(build_failure_rate((is_affected, 0.85)), user_count=3_000, text=varied_query)
    )
    group = mine_groups(spark, searches).row(0, named=True)
    assert (group["conditions"], group["refinement"]) == (["market=a"], ["term!=cover"])
    assert group["refined_searches"] == len(searches.filter(is_affected))
    assert group["refined_failure_rate"] == pytest.approx(searches.filter(is_affected)["failed"].mean())
    assert group["conversions_lost"] is None


def test_a_refinement_not_confirmed_on_later_days_is_dropped(spark):
    searches = assign_dates(
        generate_searches(
            build_failure_rate(((market == "a") & (~is_cover | is_later), 0.85)), user_count=3_000, text=varied_query
        )
    )
    assert mine_groups(spark, searches).select("conditions", "refinement").row(0) == (["market=a"], [])


def test_configured_categories_become_conditions(spark, tmp_path):
    (tmp_path / "phrases.csv").write_text("Phrase;Intent\nSofa;Seating\nchair;seating\nlamp;light\n")
    searches = generate_searches(
        build_failure_rate((is_mobile & query.is_in(["sofa", "chair"]), 0.85)), user_count=3_000
    )
    groups = mine_groups(spark, searches, categories=str(tmp_path / "phrases.csv"))
    assert groups["conditions"].to_list() == [["device=mobile", "intent=seating"]]
    assert groups["later_check"].to_list() == [None]


def test_a_phrase_matches_whole_terms_in_order_in_any_script():
    phrases = pl.DataFrame({"phrase": ["Bar Stool", "rug", "沙发"], "term": ["seat", "floor", "seat"]})
    queries = pl.DataFrame({"normalized_query": ["red bar-stool", "stool bar", "drug store", "rug", "红色沙发床"]})
    items = Itemizer(AttributeProfile(), "UTC", normalize_categories(phrases)).build_items(queries, {"phrase.term"})
    assert dict(items.rows()) == {"phrase.term=seat": [0, 4], "phrase.term=floor": [3]}
