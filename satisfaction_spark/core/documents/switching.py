"""`switching.json`: switching between engines and between devices."""

from pydantic import Field

from satisfaction_spark.core.documents import Document, Share


class SwitchShares(Document):
    sessions: dict[str, Share]
    query_change: dict[str, Share]
    method: dict[str, Share]
    outcome: dict[str, Share]
    users: dict[str, Share]


class QueryComparison(Document):
    normalized_query: str
    main_searches: int
    main_users: int
    main_failure_rate: float
    other_searches: int
    other_users: int
    other_failure_rate: float
    z: float  # Positive if the other engines fail less often.


class EngineComparison(Document):
    main_engine: str | None
    compared: int
    better_on: dict[str, list[QueryComparison]]  # The keys are `other` and `main`.


class PairedTest(Document):
    before: float
    after: float
    p_value: float
    people: int


class DeviceTransition(Document):
    from_device: str = Field(alias="from")
    to_device: str = Field(alias="to")
    people: int
    pairs: int
    measures: dict[str, PairedTest]


class SwitchingDocument(Document):
    """No field is set for a log with neither switches nor people on several devices."""

    switches: SwitchShares | None = None
    engines: EngineComparison | None = None
    devices: tuple[DeviceTransition, ...] = ()
    satisfaction_from: str | None = None  # The task whose ratings measure a session's satisfaction.
