"""Typed settings and their defaults. `docs/settings.md` is generated from this file."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from satisfaction_spark.core.errors import UserError, suggest_name

Share = Annotated[float, Field(gt=0, le=1)]
PositiveInt = Annotated[int, Field(gt=0)]
PositiveFloat = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values.keys() - cls.model_fields.keys():
                raise ValueError(f"unknown key '{key}'. {suggest_name(str(key), cls.model_fields)}")
        return {} if values is None else values


class InputSettings(Section):
    format: str = "native"
    """A log format (`native`, `ubi`, `ga4`, `aol`), or a file type (`parquet`, `csv`, `tsv`, `json`) for native events
    whose file extension does not identify the type."""
    options: dict[str, str | bool | int] = {}
    """Options for Spark's reader, such as `header`, `encoding`, `sep` and `quote`."""
    columns: dict[str, str] = {}
    """Maps each event column or attribute to an input column or a Spark SQL expression."""
    attributes: list[str] = []
    """Unmapped columns to keep as attributes when `columns` is set."""
    outcomes: list[str] = []
    """Attributes that record a search's outcome. They are stored, but never used as slices, conditions or features."""
    actions: dict[str, str] = {}
    """The log's action names, mapped to native ones."""
    time_format: str | None = None
    """A Spark datetime pattern. If unset, ISO 8601 text, epoch numbers and common formats are parsed."""
    time_zone: str = "UTC"
    """The time zone of timestamps without an offset, and of every date and hour in the output."""
    position_base: Literal[0, 1] | None = None
    """The position of the top result. If unset, inferred for each application: see `audit.zero_position_ratio`."""
    late_days: Annotated[int, Field(ge=0)] = 2
    """The maximum days from an event's timestamp to its input date partition for a daily run to read the event."""
    repeats_are_pages: bool = True
    """Whether a repeated query with no other query in between is the same search, regardless of the delay."""
    click_times: bool | None = None
    """Whether a click has its own timestamp, not its query's. If unset, true except for `aol`."""
    blank_queries: list[str] = [
        *("*", "**", "*:*", "%", '""', "__empty__", "<empty>", "(empty)", "(blank)", "(none)", "(not set)"),
        *("(not provided)", "[object object]"),
    ]
    """Query texts that are logged for a page load or a match-all request. They are activity, not searches."""
    placeholder_ids: list[str] = [
        *("null", "(null)", "none", "nil", "undefined", "NaN", "NA", "N/A", "#N/A", "-", "\\N", "(not set)", "-1"),
        *("anonymous", "anon", "guest", "unknown", "[object Object]", "00000000-0000-0000-0000-000000000000"),
        "0" * 32,
    ]
    """Values that are logged for a missing id. Each matches as written, and in lower, upper and title case."""
    own_engine: list[str] | None = None
    """The `engine` values, besides null, that rates and the fix list cover. If unset, see `audit.own_engine_share`."""

    @field_validator("own_engine", mode="before")
    @classmethod
    def _wrap_single_engine(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("time_zone")
    @classmethod
    def _validate_time_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"'{zone}' is not a time zone. Use a name such as America/New_York.")
        return zone


class SessionSettings(Section):
    gap_minutes: PositiveFloat = 30
    """The inactivity timeout: a longer gap between events ends a session."""
    max_hours: PositiveFloat = 24
    """The maximum duration of a session, and the maximum time over which a `query_id` or `event_id` is matched."""
    fold_s: Annotated[float, Field(ge=0)] = 2
    """The maximum time after a query within which a keystroke or the same text is folded into it."""
    typing_s: Annotated[float, Field(ge=0)] = 10
    """An unclicked query is also a keystroke if the next query continues its last word within this time."""
    clock_skew_s: Annotated[float, Field(ge=0)] = 60
    """The maximum time by which a click or conversion may precede the query that its `query_id` references."""
    satisfied_dwell_s: PositiveFloat = 30
    """The minimum dwell time of a satisfied click."""
    quick_back_s: PositiveFloat = 10
    """An unsatisfied click with a shorter dwell time is a quick back."""
    goal_horizon_minutes: PositiveFloat = 120
    """The gap between searches from which only a query with the same terms continues a goal."""


class BotSettings(Section):
    max_daily_rows: PositiveInt = 50_000
    """A user-day with more rows is classified as bot traffic."""
    max_daily_searches: PositiveInt = 1_000
    """A user-day with more searches, after folding, is classified as bot traffic."""
    allowed_agents: list[str] = ["okhttp", "HttpUrlConnection"]
    """User agents containing one of these are never crawlers. The defaults are the HTTP clients of Android apps."""
    script_min_searches: PositiveInt = 40
    """A user-day with fewer searches, repeats included, is never classified as scripted. The threshold is tripled for a
    log without clicks."""
    script_max_click_share: Annotated[float, Field(ge=0, le=1)] = 0.02
    """A user-day with more clicks and conversions per search is never classified as scripted."""
    script_regular_share: Share = 0.8
    """Any other user-day is scripted if this share of its intervals between searches is within 20% of their median."""
    script_hours: PositiveInt = 20
    """Such a user-day is also scripted if it has searches in at least this many distinct hours."""


class AuditSettings(Section):
    zero_position_ratio: PositiveFloat = 0.2
    """An application's positions are 0-based if its ratio of position 0 to position 1 is at least this value."""
    zero_user_share: Share = 0.02
    """The `user_id` 0 is a placeholder if it has this share of the rows, unless ids 1 to 9 are similarly active."""
    clicked_only_share: Share = 0.99
    """If this share of the searches has a click, the log is classified as clicked-only, and failure is unknown."""
    clicked_only_min_searches: PositiveInt = 100
    """A log with fewer searches is never classified as clicked-only."""
    wrong_clock_days: PositiveInt = 365
    """Rows over this many days from all other rows are rejected, if they are under `wrong_clock_share` of the rows."""
    wrong_clock_share: Annotated[float, Field(ge=0, le=0.5)] = 0.01
    """See `wrong_clock_days`."""
    own_engine_share: Share = 0.2
    """Without `input.own_engine`, every engine with this share of the searches is an own engine."""
    influential_user_shift: Share = 0.01
    """The audit lists the search count of each user whose removal changes the failure rate by this much."""


class LimitSettings(Section):
    query_chars: PositiveInt = 2_000
    """A row with a longer query is rejected."""
    line_chars: PositiveInt = 1_000_000
    """A longer row of a text file is rejected."""
    user_events: PositiveInt = 1_000_000
    """If a user has more rows in one run, excluding bot traffic, that user's rows are rejected."""
    attribute_values: PositiveInt = 1_000
    """A non-numeric attribute with more distinct values is stored, but never used as a slice, condition or feature."""
    attributes: PositiveInt = 200
    """A run fails if the log has more attributes."""
    reject_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """A run fails if it rejects more than this share of rows, and more than `reject_rows`."""
    reject_rows: Annotated[int, Field(ge=0)] = 100
    """See `reject_share`."""
    shrink_share: Share = 0.5
    """Without `--replace`, a run fails if a stored date would lose this share of its searches or clicks."""


class WindowSettings(Section):
    days: PositiveInt = 90
    """Rates, groups, queries, rescues and switching cover this many days, up to the latest stored date."""
    min_searches: Annotated[int, Field(ge=0)] = 100_000
    """The window reaches further back, by whole dates, until it holds this many searches."""


class MiningSettings(Section):
    outcome: Literal["auto", "rule", "model"] = "auto"
    """The definition of failure for the headline and the fix list. `auto` selects the `query_satisfaction` model if it
    agrees with ratings better than the rule does."""
    min_support: Share = 0.001
    """The minimum number of failures in a group, as a share of all searches."""
    min_users: PositiveInt = 5
    """The minimum number of distinct users in a group."""
    min_lift: Annotated[float, Field(ge=1)] = 1.25
    """The minimum ratio of a group's odds of failure to its expected odds."""
    max_conditions: Annotated[int, Field(ge=1, le=4)] = 4
    """The maximum number of conditions in a group."""
    max_groups: PositiveInt = 20
    """The maximum number of groups in the fix list."""
    false_discovery_rate: Share = 0.05
    """The maximum q-value of a group in the fix list."""
    sample_searches: PositiveInt = 400_000
    """The size of the sample on which groups are selected. Their reported counts are always exact."""
    later_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The latest share of the dates, which is used to validate the groups found on the earlier dates."""
    categories: str | None = None
    """A file or `table:NAME` with a column `phrase`, and columns such as `intent` and `entity` that become conditions
    for the queries that contain the phrase."""
    predicted_performance: bool = False
    """Whether a query's performance, predicted from the clicks of earlier dates, can be a condition."""


class NoAnswerSettings(Section):
    few_results: Annotated[int, Field(ge=0)] = 0
    """A search with at most this many results has no answer, for the `no_answer` task and in the report."""


class RescueSettings(Section):
    max_queries: PositiveInt = 100_000
    """The maximum number of queries to find rewrites for. Those with the most failures are selected."""
    max_terms: PositiveInt = 200_000
    """The maximum size of the vocabulary for spelling correction."""
    max_rewrites: PositiveInt = 3
    """The maximum number of rewrites per query."""


class RelevanceSettings(Section):
    documents: str | None = None
    """A file or `table:NAME` of the searchable documents: `result_id`, and any number of text columns."""
    judgments: str | None = None
    """A file or `table:NAME` of relevance judgments: `query`, `result_id` and `grade`, where 0 is irrelevant."""
    depth: PositiveInt = 10
    """The rank cutoff of CG, DCG and nDCG."""
    max_queries: PositiveInt = 20_000
    """The maximum number of queries to measure, rank and export. The most frequent are selected."""


class SwitchingSettings(Section):
    device_gap_hours: PositiveFloat = 24
    """The maximum gap between a person's sessions on two devices for the second to continue the first."""


class LabelSettings(Section):
    thresholds: dict[str, float] = {}
    """For each task rated on a scale, the minimum rating that maps to the label 1."""
    options: dict[str, str | bool | int] = {}
    """As `input.options`, for label and sensor files."""
    time_format: str | None = None
    """As `input.time_format`, for label and sensor files. They share `input.time_zone`."""
    sensors: str | None = None
    """A file of external sensor readings: `user_id`, `timestamp` and one numeric column per sensor."""


class TrainingSettings(Section):
    max_searches: PositiveInt = 1_000_000
    """The approximate number of searches, sampled by user, for training and testing. It is reduced if the driver's heap
    is under 6 GB."""
    max_fit_rows: PositiveInt = 300_000
    """The maximum number of rows for fitting trees. The majority class is downsampled first. If too many rows remain, a
    classifier's leaves are then refitted on every row."""
    max_trees: PositiveInt = 40
    """The maximum number of trees, halved for under 3,000 rows. The number kept is selected by validation."""
    folds: Annotated[int, Field(ge=3)] = 5
    """The number of cross-validation folds, grouped by user, for labels from a file."""
    test_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.2
    """The latest share of the log, held out for testing. An equal share before it is the validation set."""
    families: dict[str, list[str]] = {}
    """For each task, the feature families that replace its defaults."""
    interval_days: Annotated[int, Field(ge=0)] = 7
    """A nightly run trains a task if its last attempt covered data that ends over this many days before `--to`."""
    seed: int = 0
    """The random seed for sampling, folds and trees."""


class PrivacySettings(Section):
    min_users: PositiveInt = 3
    """A query or attribute value from fewer people appears only in the tables. A person is an `account_id` where known,
    else a `user_id`."""
    code_min_users: PositiveInt = 20
    """A long number is shown only if this many people typed it, and it is in `relevance.documents` or is a valid
    ISBN-13 or EAN-13."""


class TrackingSettings(Section):
    uri: str | None = None
    """An MLflow tracking URI. If unset: `MLFLOW_TRACKING_URI`, the Databricks workspace, or SQLite under `--out`."""
    experiment: str = "satisfaction"
    """The MLflow experiment. On Databricks, a relative name is resolved under `/Shared`."""
    model_prefix: str = ""
    """The prefix of each task's name in the model registry. Unity Catalog requires `CATALOG.SCHEMA.`."""


class Settings(Section):
    input: InputSettings = InputSettings()
    sessions: SessionSettings = SessionSettings()
    bots: BotSettings = BotSettings()
    audit: AuditSettings = AuditSettings()
    limits: LimitSettings = LimitSettings()
    window: WindowSettings = WindowSettings()
    mining: MiningSettings = MiningSettings()
    no_answer: NoAnswerSettings = NoAnswerSettings()
    rescue: RescueSettings = RescueSettings()
    relevance: RelevanceSettings = RelevanceSettings()
    switching: SwitchingSettings = SwitchingSettings()
    labels: LabelSettings = LabelSettings()
    training: TrainingSettings = TrainingSettings()
    privacy: PrivacySettings = PrivacySettings()
    tracking: TrackingSettings = TrackingSettings()

    def select_values(self, prefixes: Collection[str], only_explicit: bool = False) -> dict[str, Any]:
        """Return, by `section.key`, the settings named in `prefixes` and those of the sections named there."""
        return {
            f"{section}.{key}": value
            for section, values in self.model_dump(mode="json", exclude_unset=only_explicit).items()
            for key, value in values.items()
            if section in prefixes or f"{section}.{key}" in prefixes
        }

    def override(self, values: Mapping[str, Any]) -> "Settings":
        """Return a copy with these values, by `section.key`."""
        sections = self.model_dump(exclude_unset=True)
        for name, value in values.items():
            section, _, key = name.partition(".")
            sections.setdefault(section, {})[key] = value
        return Settings.model_validate(sections)

    def override_input(self, **changes: Any) -> "Settings":
        return self.model_copy(update={"input": self.input.model_copy(update=changes)})


DEFAULT_SETTINGS = Settings()


def load_settings(path: str | Path | None) -> Settings:
    """Load the settings from the YAML file at `path`, or return the defaults if `path` is None."""
    if path is None:
        return DEFAULT_SETTINGS
    try:
        return Settings.model_validate(yaml.safe_load(Path(path).read_bytes()))
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"The config {path} is not valid YAML: {error}") from error
    except ValidationError as error:
        details = ((".".join(map(str, detail["loc"])), detail["msg"]) for detail in error.errors())
        messages = [f"{key or 'top level'}: {message.removeprefix('Value error, ')}" for key, message in details]
        raise UserError("\n  ".join([f"The config {path} is invalid:", *messages])) from error
