"""`mining.json`: the parameters and counts of the run that built the table `groups`."""

from datetime import date
from typing import Literal

from pydantic import Field

from satisfaction_spark.core.documents import Document

MINING_DOCUMENT = "mining.json"

type Outcome = Literal["rule", "model", "no_results", "unknown"]


class Mining(Document):
    outcome: Outcome
    searches: int
    candidates: int
    miss_chance: float  # The probability that the sample misses a group of the minimum support.
    later_from: date | None = None  # The first date of the validation period.
    left_out: dict[str, str]  # The reason for each excluded attribute.
    edges: dict[str, list[float]] = Field(default_factory=dict)  # The quartiles of each numeric attribute.
