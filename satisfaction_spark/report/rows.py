"""The rows of `metrics`, `rescues` and `groups`, with the columns that the report and the terminal display."""

from pydantic import Field

from satisfaction_spark.core.documents import Document


class MetricRow(Document):
    value: str | None
    metric: str
    estimate: float | None
    ci_low: float | None
    ci_high: float | None
    n: float
    is_headline: bool


class RescueRow(Document):
    query: str
    rewrite: str
    kind: str
    evidence: str
    failures: int
    retyped_users: int
    retyped_successes: int
    rewrite_searches: int
    rewrite_success_rate: float | None


class GroupRow(Document):
    """A column with a default may be absent from the table of an earlier release."""

    rank: int
    conditions: list[str]
    searches: int
    users: int
    failures: int
    failure_rate: float
    baseline_rate: float
    excess_failures: float
    ci_low: float | None
    ci_high: float | None
    conversions_lost: float | None = None
    later_check: str | None = None
    later_failure_rate: float | None = None
    refinement: list[str] | None = None
    refined_searches: int | None = None
    refined_failure_rate: float | None = None
    examples: list[str]
    chart: str | None = None  # A data URI. The report adds this field and `rescues`.
    rescues: list[RescueRow] = Field(default_factory=list)
