"""Tests of the privacy rules for query terms in group conditions."""

import polars as pl
import pytest

from satisfaction_spark.analysis.groups.bitmaps import Bitmaps
from satisfaction_spark.analysis.groups.disclosure import DisclosureRule
from satisfaction_spark.analysis.groups.items import Itemizer
from satisfaction_spark.core.attributes import AttributeProfile
from satisfaction_spark.core.privacy import PERSON
from tests.analysis.groups.test_mining import build_failure_rate, generate_searches, mine_groups, query

PEOPLE_BY_QUERY = {"red sofa": [1, 2, 3], "sofa cover": [4, 4, 4, 5], "cover": [6, 7], "red cover jo@x.org": [1, 2, 3]}
SAMPLE = pl.DataFrame(
    [(text, person, "@" in text) for text, people in PEOPLE_BY_QUERY.items() for person in people],
    schema=["normalized_query", PERSON, "is_sensitive"],
    orient="row",
)
RULE, ITEMS = DisclosureRule(SAMPLE, 3), Itemizer(AttributeProfile(), "UTC").build_items(SAMPLE, {"term"})


def test_a_term_of_a_sensitive_query_is_not_a_condition():
    assert set(RULE.filter_items(ITEMS)["item"]) == {"term=red", "term=sofa", "term=cover"}


def test_people_are_counted_beyond_the_first_searches_of_an_item():
    sample = pl.DataFrame({"normalized_query": ["rug bed"] * 100 + ["rug"] * 2, PERSON: [1] * 100 + [2, 3]})
    rule = DisclosureRule(sample.with_columns(is_sensitive=False), 3)
    items = Itemizer(AttributeProfile(), "UTC").build_items(sample, {"term"})
    assert rule.filter_items(items)["item"].to_list() == ["term=rug"]
    assert rule.is_showable(("term=rug",), Bitmaps(items, [("term=rug",)], len(sample)))


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (("term=red", "term=sofa"), True),
        (("term=cover", "term=sofa"), False),
        (("term=sofa", "term!=cover"), False),
        (("term=cover", "term=red"), False),
        (("term!=cover",), True),
    ],
)
def test_terms_are_showable_together_only_if_three_people_used_them_in_one_query(conditions, expected):
    assert RULE.is_showable(conditions, Bitmaps(ITEMS, [conditions], len(SAMPLE))) is expected


def test_a_product_code_is_a_condition_and_the_name_of_an_excluded_engine_is_not(spark):
    isbn = "9780141439518"
    searches = generate_searches(
        build_failure_rate((query.is_in([isbn, "lamp"]), 0.9)), user_count=400, text=query.replace("rug", isbn)
    )
    groups = mine_groups(spark, searches.with_columns(engine=pl.when(pl.row_index() == 0).then(pl.lit("Lamp"))))
    assert groups.select("conditions", "examples").rows() == [([f"term={isbn}"], [isbn])]
