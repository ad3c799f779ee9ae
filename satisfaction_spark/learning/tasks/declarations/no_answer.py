"""Declares the task of predicting, before submission, whether a query returns few or no results."""

import polars as pl

from satisfaction_spark.learning.features.families import history
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks.task import Baseline, Task

_QUERY_INDEPENDENT_FAMILIES = ("searcher", "calendar")
_CLIENT_SIDE_FAMILIES = (*_QUERY_INDEPENDENT_FAMILIES, "query_form")
_min_word_frequency = pl.col("frequencies.normalised_min_word_frequency")

TASK = Task(
    question="Will this query match nothing?",
    unit=Unit.SEARCH,
    moment=Moment.BEFORE_SUBMISSION,
    label=lambda context: context.searches["result_count"] <= context.settings.no_answer.few_results,
    families=(*_CLIENT_SIDE_FAMILIES, "frequencies", "history"),
    feature_sets={"without_the_query": _QUERY_INDEPENDENT_FAMILIES, "without_frequencies": _CLIENT_SIDE_FAMILIES},
    other_labels={f"at_most_{limit}_results": pl.col("result_count") <= limit for limit in (0, 2, 10, 100)},
    baselines=(
        Baseline("rarest_term_frequency", [-_min_word_frequency], encoder="frequencies"),
        Baseline("past_of_query", [history.search_count, history.no_result_rate]),
    ),
    source="Sarigil et al. 2017",
)
