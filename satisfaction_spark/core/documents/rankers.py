"""`rankers.json`: a summary of the click judgments, and a group's ranker compared with a general ranker."""

from datetime import date

from satisfaction_spark.core.documents import Document, Estimate


class ClickJudgmentSummary(Document):
    grades: dict[str, int]  # The number of query-result pairs with each grade.
    attention: list[float]
    is_from_moves: bool


class NdcgComparison(Document):
    by: str  # The source of the gains: `clicks` or `judgments`.
    depth: int
    searches: int
    units: int
    ndcg: dict[str, Estimate]
    lead: dict[str, Estimate]


class RankerSummary(Document):
    searches: int
    importances: dict[str, float]


class RankerComparison(Document):
    group: int
    conditions: list[str]
    features_until: date
    fitted_until: date
    tests: list[NdcgComparison]
    suspect: bool
    rankers: dict[str, RankerSummary]


class RankersDocument(Document):
    simulated: bool
    click_judgments: ClickJudgmentSummary | None
    comparison: RankerComparison | None
    missing: dict[str, str]  # For each missing input, the column to log or the setting to configure.
