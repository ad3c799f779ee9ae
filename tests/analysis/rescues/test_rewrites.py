"""Tests of rewrite generation and of cause and correction classification."""

import itertools

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from satisfaction_spark.analysis.rescues.causes import classify_causes, classify_correction
from satisfaction_spark.analysis.rescues.rewrites import drop_rarest_terms, generate_respellings
from satisfaction_spark.core import spelling, text

TERM_COUNTS = {"white": 900, "sofa": 800, "bed": 500, "red": 400, "cup": 20, "cakes": 9, "cupcakes": 90, "for": 700}
TERM_COUNTS |= {"kids": 300, "wardrobe": 200, "iphone": 90, "12": 90, "t": 50, "shirt": 50, "velvet": 4, "диван": 80}
VOCABULARY = pl.DataFrame({"term": list(TERM_COUNTS), "searches": list(TERM_COUNTS.values())})
term_series = st.lists(st.text("abc", min_size=3, max_size=7), max_size=8).map(
    lambda terms: pl.Series(terms, dtype=pl.String)
)


@given(term_series, term_series, st.integers(1, 2))
def test_similar_terms_match_a_brute_force_search(terms, vocabulary, max_edits):
    pairs = {
        (term, candidate, OSA.distance(term, candidate)) for term, candidate in itertools.product(terms, vocabulary)
    }
    expected = {
        (term, candidate, edits)
        for term, candidate, edits in pairs
        if 1 <= edits <= (max_edits if len(term) >= 6 else 1)
    }
    assert set(spelling.find_similar_terms(terms, vocabulary, max_edits).rows()) == expected


@given(st.text(min_size=1))
def test_joined_tokens_equal_the_input(query):
    assert pl.select(text.split_tokens(pl.lit(query)).list.join("")).item() == query


@pytest.mark.parametrize(
    ("query", "expected_rewrite", "expected_kind"),
    [
        ("whtie sofa", "white sofa", "spelling"),
        ("whtie sfoa", "white sofa", "spelling"),
        ("whit esofa", "white sofa", "spelling"),
        ("wordrobbe", "wardrobe", "spelling"),
        ('"whitee t-shirt"', '"white t-shirt"', "spelling"),
        ("дивн", "диван", "spelling"),
        ("whitesofa", "white sofa", "split"),
        ("ward robe", "wardrobe", "joined"),
        ("cup cakes", "cupcakes", "joined"),
    ],
)
def test_the_most_probable_respelling_ranks_first(query, expected_rewrite, expected_kind):
    respellings = generate_respellings(pl.Series([query]), VOCABULARY, max_edits=2).sort(-pl.col("fit"))
    assert respellings.select("rewrite", "kind").row(0) == (expected_rewrite, expected_kind)


def test_vocabulary_terms_and_numbers_are_not_respelled():
    assert generate_respellings(pl.Series(["red sofa", "bed", "iphone 13", "xyzzy", "沙发"]), VOCABULARY, 2).is_empty()


def test_the_rarest_term_is_dropped_if_a_content_term_remains():
    queries = ["white velvet sofa", "sofa for kids", "sofa", "for sofa", "red zebra bed"]
    assert dict(drop_rarest_terms(pl.Series(queries), VOCABULARY).rows()) == {
        "white velvet sofa": "white sofa",
        "sofa for kids": "sofa",
        "red zebra bed": "red bed",
    }


def test_each_cause_is_classified():
    expected = {
        "www.example.com": "url",
        "https://shop.example.co.uk/a?b=1": "url",
        "www,example.con": "malformed_url",
        "http:/example.com": "malformed_url",
        "wwwexample.com": "malformed_url",
        "sdfghjk": "gibberish",
        ".....": "gibberish",
        "whtie sofa": "typo",
        "whitesofa": "typo",
        "white couch": "unknown_term",
        "white red velvet sofa bed": "too_many_terms",
        "velvet cup": "other",
    }
    assert dict(classify_causes(pl.Series(list(expected)), VOCABULARY).rows()) == expected


def test_each_correction_kind_is_classified():
    cases = [
        ("gardenchair", "garden chair", "split"),
        ("graden chiar set", "garden chair set", "typo"),
        ("arm chair", "armchair", "joined"),
        ("kids bed", "kid's bed", "punctuation"),
        ("couch", "sofa", "term"),
        ("www.garden-chairs.com", "garden chairs", "url_split"),
        ("www.gardan.com", "www.garden.com", "url_typo"),
        ("www.cheap-couches.com", "www.cheap-sofas.com", "url_term"),
        ("bed-shop.com", "shop-bed.com", "url_order"),
        ("bigbed-shop.com", "big-bed-shop.com", "url_punctuation"),
        ("bed-shop.co", "www.bed-shop.co.uk", "url_domain"),
    ]
    rows = pl.DataFrame(cases, ["query", "suggestion", "kind"], orient="row")
    assert (
        rows.select(classify_correction(pl.col("query"), pl.col("suggestion"))).to_series().to_list()
        == rows["kind"].to_list()
    )
