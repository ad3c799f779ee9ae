"""Tests of the language-model predictors of query performance and of document retrieval."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

from satisfaction_spark.analysis.queries import language_models, retrieval
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.session import open_persist_scope


def compute_predictors(query, texts, depth=10):
    """Return the predictors of `query` over `texts`, from input frames built independently of `retrieval`."""
    documents = [Counter(text.split()) for text in texts]
    collection_counts = sum(documents, Counter())
    background = {term: count / collection_counts.total() for term, count in collection_counts.items()}
    query_counts = Counter(query.split())
    query_terms = pl.DataFrame(
        [
            ("q", term, count / query_counts.total(), background[term], sum(term in document for document in documents))
            for term, count in query_counts.items()
        ],
        [QUERY, "term", "share", "background", "documents"],
        orient="row",
    )
    scored_documents = [
        (
            sum(math.log(0.6 * document[term] / document.total() + 0.4 * background[term]) for term in query.split()),
            document,
        )
        for document in documents
        if document.keys() & query_counts
    ]
    result_terms = pl.DataFrame(
        [
            ("q", rank, score, term, count / document.total(), background[term])
            for rank, (score, document) in enumerate(sorted(scored_documents, key=lambda pair: -pair[0]), 1)
            for term, count in document.items()
        ],
        [QUERY, "rank", "log_likelihood", "term", "share", "background"],
        orient="row",
    )
    score_frames = (
        language_models.compute_pre_retrieval_scores(query_terms, len(texts)),
        language_models.compute_post_retrieval_scores(result_terms, query_terms, depth),
    )
    return score_frames[0].row(0, named=True) | score_frames[1].row(0, named=True)


def test_clarity_matches_a_worked_example():
    # The collection is red 1/4, sofa 1/2, lamp 1/4. Only the first document has red, so the query's model is
    # red .6 * 1/2 + .4 * 1/4 = .4, sofa .6 * 1/2 + .4 * 1/2 = .5 and lamp .4 * 1/4 = .1.
    predictors = compute_predictors("red", ["red sofa", "sofa lamp"])
    assert predictors["query_clarity"] == pytest.approx(0.4 * math.log2(0.4 / 0.25) + 0.1 * math.log2(0.1 / 0.25))
    assert predictors["query_simplified_clarity"] == pytest.approx(2)
    assert predictors["query_idf"] == pytest.approx(math.log2(2.5) / math.log2(3))
    # Red 7/12 and sofa 5/12, mixed .6 to .4 with the collection, give .45 each: equal, as in the document.
    assert predictors["query_improved_clarity"] == pytest.approx(7 / 12 * math.log2(7 / 3) + 5 / 12 * math.log2(5 / 6))
    assert predictors["query_distance_among_results"] is None


def test_a_query_that_matches_all_documents_equally_has_zero_clarity():
    predictors = compute_predictors("sofa", ["red sofa", "sofa lamp"])
    assert predictors["query_clarity"] == pytest.approx(0)
    assert predictors["query_distance_results_to_collection"] == pytest.approx(0)
    assert predictors["query_distance_among_results"] == pytest.approx(0.5)  # Half of the terms differ.


def generate_texts(rng, text_count):
    words = [f"w{index}" for index in range(12)]
    weights = 1 / np.arange(1, 13)
    return [" ".join(rng.choice(words, rng.integers(2, 9), p=weights / weights.sum())) for _ in range(text_count)]


@pytest.mark.parametrize("seed", range(8))
def test_predictors_match_their_definitions_over_the_full_vocabulary(seed):
    rng = np.random.default_rng(seed)
    texts = generate_texts(rng, 15)
    vocabulary = sorted(set(" ".join(texts).split()))
    counts = np.array([[text.split().count(word) for word in vocabulary] for text in texts])
    document_models, background = counts / counts.sum(1, keepdims=True), counts.sum(0) / counts.sum()
    term_indices = rng.choice(len(vocabulary), 2, replace=False)
    query_model = np.bincount(term_indices, minlength=len(vocabulary)) / 2
    smoothed, match_counts = 0.6 * document_models + 0.4 * background, (counts[:, term_indices] > 0).sum(1)
    likelihood = smoothed[:, term_indices].prod(1)
    observed_model = np.average(document_models, 0, likelihood * (match_counts == match_counts.max()))
    topic_model = observed_model
    for _ in range(5_000):  # Expectation maximisation, which `language_models` solves in closed form.
        topic_model = observed_model * topic_model / (0.6 * topic_model + 0.4 * background)
        topic_model /= topic_model.sum()
    centroid = document_models[match_counts > 0].mean(0)
    expected = {
        "query_clarity": entropy(np.average(smoothed, 0, likelihood * (match_counts > 0)), background, base=2),
        "query_improved_clarity": entropy(topic_model, background, base=2),
        "query_simplified_clarity": entropy(query_model, background, base=2),
        "query_distance_to_collection": jensenshannon(query_model, background, 2) ** 2,
        "query_distance_to_results": jensenshannon(query_model, centroid, 2) ** 2,
        "query_distance_results_to_collection": jensenshannon(centroid, background, 2) ** 2,
        "query_distance_among_results": entropy(centroid, base=2)
        - entropy(document_models[match_counts > 0], base=2, axis=1).mean(),
    }
    predictors = compute_predictors(" ".join(vocabulary[index] for index in term_indices), texts, depth=15)
    assert {name: predictors[name] for name in expected} == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("documents_per_partition", [40, 20])
def test_distributed_documents_give_the_same_predictors(spark, monkeypatch, documents_per_partition):
    monkeypatch.setattr(retrieval, "_DOCUMENTS_PER_PARTITION", documents_per_partition)
    texts = generate_texts(np.random.default_rng(0), 40)
    documents = pl.DataFrame(
        {"result_id": [f"{index:02}" for index in range(40)], "text": [f"The {text.upper()}" for text in texts]}
    )
    queries = pl.DataFrame({QUERY: ["w3 w7 w7", "the w5 unheard", "unheard"]})
    with open_persist_scope() as persist:
        predictors = retrieval.add_retrieval_predictors(
            queries, distribute_frame(spark, documents).repartition(2), 10, persist
        ).to_dicts()
    for row, query in zip(predictors, ["w3 w7 w7", "w5"], strict=False):
        expected = compute_predictors(query, texts) | {QUERY: row[QUERY]}
        scope = np.mean([bool(set(query.split()) & set(text.split())) for text in texts])
        assert row == pytest.approx(expected | {"query_scope": scope})
    assert {name: value for name, value in predictors[2].items() if value is not None} == {
        QUERY: "unheard",
        "query_scope": 0,
    }


def test_only_top_matches_are_returned_but_all_are_counted():
    documents = pl.DataFrame(
        {"result_id": [f"{index:03}" for index in range(200)], "text": ["sofa bed"] * 199 + ["sofa"]}
    )
    query_terms = pl.DataFrame({QUERY: ["sofa"], "term": "sofa", "count": 1, "background": 0.5})
    top_documents = pl.concat(
        retrieval.retrieve_top_documents(retrieval.build_postings(documents.reverse()), query_terms)
    )
    assert top_documents["result_id"].to_list() == [
        "199",
        *(f"{index:03}" for index in range(retrieval.RETRIEVAL_DEPTH - 1)),
    ]
    assert top_documents["matches"].sum() == 200
