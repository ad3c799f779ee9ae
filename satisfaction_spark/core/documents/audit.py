"""`audit.json`: the status of every input row, and the signals that the log lacks."""

from pydantic import Field, JsonValue

from satisfaction_spark.core.documents import Document

AUDIT_DOCUMENT = "audit.json"
FATES = ("kept", "rejected", "duplicate", "bot", "orphan", "outside_session")


class InfluentialUser(Document):
    searches: int
    failures: int
    shift: float  # The failure rate minus the failure rate without this user.


class Audit(Document):
    """A field with a default may be absent from the audit of release 0.3 or earlier."""

    format_version: int
    input_rows: int
    kept: int
    rejected: int
    duplicate: int
    bot: int
    orphan: int
    outside_session: int
    rejected_by_reason: dict[str, int]
    bot_by_rule: dict[str, int]
    folded_query_rows: int
    sessions: int
    searches: int
    clicks: int
    unreadable_values: dict[str, int] = Field(default_factory=dict)
    other_actions: dict[str, int]
    position_base: dict[str, int]
    stray_positions: int = 0
    renamed_columns: list[str] = Field(default_factory=list)
    signals: list[str]
    missing_signals: dict[str, str]
    only_clicked_searches: bool = False
    outages: list[str] = Field(default_factory=list)
    click_tracking_lost: list[str]
    switch_tracking_lost: list[str] = Field(default_factory=list)
    time_zone: str
    outcome_attributes: list[str]
    session_settings: dict[str, JsonValue]
    simulated: bool
    days: dict[str, dict[str, dict[str, int]]]  # Row counts by date, fact and key.
    influential_users: list[InfluentialUser] = Field(default_factory=list)
    run: "Audit | None" = None  # The audit of the dates that one run built. It is returned and never stored.

    @property
    def fate_counts(self) -> dict[str, int]:
        return {fate: getattr(self, fate) for fate in FATES}
