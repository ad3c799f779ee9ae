"""`no_answers.json`: the shares of searches with at most `few_results` results. An unmeasurable part is empty."""

from typing import Literal

from satisfaction_spark.core.documents import Document, Share
from satisfaction_spark.core.documents.mining import Outcome

NO_ANSWERS_DOCUMENT = "no_answers.json"


class NoAnswers(Document):
    few_results: int
    at_most: dict[str, Share]  # By maximum result count.
    presentation: dict[str, Share]
    cause: dict[str, Share]
    correction: dict[str, Share]
    next: dict[str, Share]
    judged_by: Literal["clicks", "results"]
    outcome: Outcome | None = None
