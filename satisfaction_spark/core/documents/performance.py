"""`performance.json`: the correlation of query measures with the success rate, over the most frequent queries."""

from datetime import date

from satisfaction_spark.core.documents import Document, Estimate


class Correlation(Estimate):
    queries: int


class JudgmentCoverage(Document):
    queries: int
    share_of_results: float
    mean_ndcg: float | None  # None if no judged query has a relevant result.


class RankedQuery(Document):
    normalized_query: str
    searches: int
    query_ndcg: float
    success_rate: float | None


class RSquared(Estimate):
    pearson: Correlation | None


class RegressionEvaluation(Document):
    target: str
    queries: int
    model: RSquared
    baseline: RSquared
    lead: Estimate
    suspect: bool
    importances: dict[str, float]
    observed_until: date


class PerformanceDocument(Document):
    simulated: bool
    queries: int
    searches: int
    is_truncated: bool = False
    depth: int
    judged: JudgmentCoverage | None
    min_searches: int
    correlations: dict[str, Correlation]
    worst_ranked: list[RankedQuery]
    regression: RegressionEvaluation | None
    missing: dict[str, str]  # For each missing input, the column to log or the setting to configure.
