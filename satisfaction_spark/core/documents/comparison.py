"""`comparison.json`: the differences between two sets of searches, each the second value minus the first."""

from satisfaction_spark.core.documents import Document
from satisfaction_spark.core.documents.mining import Outcome

COMPARISON_DOCUMENT = "comparison.json"


class MetricDifference(Document):
    metric: str
    first: float
    second: float
    difference: float
    ci_low: float | None
    ci_high: float | None
    p_value: float | None
    first_n: float
    second_n: float
    first_users: int
    second_users: int
    shared_users: int


class Explanation(Document):
    """One group's contribution to the change in the failure rate. A rate is null on a side without its searches."""

    conditions: list[str]  # Empty for the searches that are in no other group.
    contribution: float
    quality: float
    mix: float
    first_share: float
    second_share: float
    first: float | None
    second: float | None
    ci_low: float | None
    ci_high: float | None


class Comparison(Document):
    sides: tuple[str, str]
    outcome: Outcome | None = None
    warnings: list[str]
    mix: float
    quality: float
    differences: list[MetricDifference]
    explanations: list[Explanation]
