"""Tests the Solr synonym export."""

import re

import polars as pl
import pytest
from hypothesis import given

from satisfaction_spark.core import text
from satisfaction_spark.exports.synonyms import build_synonym_export
from tests.exports.support import special_text


def build_rescues(*rows):
    names = ["query", "rewrite", "kind", "evidence", "rank", "is_showable"]
    return pl.DataFrame(list(rows), names, orient="row").with_columns(failures=5, searches=5, retyped_successes=3)


def parse_rules(content):
    """Parse synonym rules as Lucene does: a backslash escapes the next character."""

    def split_unescaped(line, separator):
        return re.findall(
            rf"(?:\\.|(?!{separator}).)+", re.sub(rf"(\\.)|{separator}", lambda match: match[1] or "\n", line)
        )

    lines = [line for line in content.splitlines() if line and not line.startswith("#")]
    return [
        [
            [re.sub(r"\\(.)", r"\1", part).strip() for part in split_unescaped(side, ",")]
            for side in split_unescaped(line, "=>")
        ]
        for line in lines
    ]


def test_only_rewrites_with_evidence_are_enabled_rules():
    rows = build_rescues(
        ("couch", "sofa", "retyped", "retyped", 1, True),
        ("sfoa", "sofa", "spelling", "typed", 1, True),
        ("sfoa", "soda", "spelling", "typed", 2, True),
        ("lmap", "lamp", "spelling", "untried", 1, True),
        ("rgu", "rug", "spelling", "failed", 1, True),
        ("private", "sofa", "retyped", "retyped", 1, False),
        ("teh", "the", "spelling", "typed", 1, True),
    )
    content = build_synonym_export(rows, "Title").files["synonyms.txt"]
    assert parse_rules(content) == [[["couch"], ["couch", "sofa"]], [["sfoa"], ["sofa"]]]
    assert re.search(r"# UNTRIED.*\n# lmap => lamp\n", content)
    assert not re.search("private|rgu|soda", content)


@pytest.mark.parametrize("weak_evidence", [{"searches": 10}, {"retyped_successes": 2}])
def test_weak_evidence_enables_only_spelling_corrections(weak_evidence):
    rows = build_rescues(
        *((query, "round sofa", "retyped", "retyped", 1, True) for query in ("modern sofa", "ruond sofa"))
    )
    content = build_synonym_export(rows.with_columns(**weak_evidence), "Title").files["synonyms.txt"]
    assert parse_rules(content) == [[["ruond sofa"], ["ruond sofa", "round sofa"]]]
    assert re.search(r"# TO REVIEW.*\n# modern sofa => ", content)


@given(special_text, special_text)
def test_no_query_breaks_or_adds_a_synonym_line(query, rewrite):
    rows = build_rescues((query + "x", rewrite + "y", "spelling", "typed", 1, True))
    expected = [
        [side]
        for side in rows.select(text.normalize_query(pl.col(name)).alias(name) for name in ("query", "rewrite")).row(0)
    ]
    assert parse_rules(build_synonym_export(rows, "Title").files["synonyms.txt"]) == [expected]
