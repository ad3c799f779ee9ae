"""Defines the two sides of a comparison: two date ranges, or two values of an attribute."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from satisfaction_spark.analysis.disclosure import find_disclosable_values
from satisfaction_spark.analysis.metrics.rates import is_full_day
from satisfaction_spark.core import tables
from satisfaction_spark.core.dates import format_dates
from satisfaction_spark.core.errors import UserError, suggest_name
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import DateRange
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_WEEK_DAYS, _MAX_LISTED_VALUES = 7, 10


@dataclass(frozen=True)
class Sides:
    """The two sets of searches to compare. Every difference is the second side's value minus the first's."""

    names: tuple[str, str]
    is_second: pl.Expr  # Null for a search on neither side.
    attribute: str | None = None
    ranges: tuple[DateRange, ...] = ()

    def select_dates(self, dates: Iterable[date]) -> list[date]:
        return [day for day in dates if any(first <= day <= last for first, last in self.ranges)]


def split_by_dates(before: DateRange, after: DateRange) -> Sides:
    if before[0] <= after[1] and after[0] <= before[1]:
        raise UserError("The --before and --after date ranges overlap. Specify disjoint ranges.")
    first, second = (str(start) if start == end else f"{start} to {end}" for start, end in (before, after))
    is_second = (
        pl.when(pl.col("date").is_between(*before)).then(False).when(pl.col("date").is_between(*after)).then(True)
    )
    return Sides((first, second), is_second, ranges=(before, after))


def restrict_to_one_version(sides: Sides, versions: Mapping[date, int]) -> tuple[Sides, list[str]]:
    """Keep only dates of the latest sessionizer version that both ranges have, and return a warning if that drops any.

    Otherwise a change in how searches are built would be reported as a change in search quality.
    """
    side_versions = [{versions[day] for day in versions if first <= day <= last} for first, last in sides.ranges]
    if len(set().union(*side_versions)) < 2 or not all(side_versions):
        return sides, []
    version = max(set.intersection(*side_versions), default=None)
    if version is None:
        raise UserError(
            f"{sides.names[0]} and {sides.names[1]} cannot be compared: they were built by releases that define a "
            "search differently. Rebuild the older dates with `satisfaction sessionize --from DATE --to DATE`."
        )
    dropped_days = [day for day in sides.select_dates(versions) if versions[day] != version]
    warning = f"Excluded {format_dates(dropped_days)}: built by another release, which defines a search differently."
    return replace(sides, is_second=pl.when(~pl.col("date").is_in(dropped_days)).then(sides.is_second)), [warning]


def split_latest_weeks(search_counts: Mapping[date, int]) -> Sides:
    """Split into the last seven days and the previous seven or, in a shorter log, into two halves."""
    counts = pl.DataFrame(list(search_counts.items()), {"date": pl.Date, "count": pl.Int64}, orient="row")
    days = counts.filter(is_full_day(pl.col("count")))["date"].sort()
    if len(days) < 2:
        raise UserError("The log has under two days to compare. Compare the values of an attribute with --by.")
    first, last = days[0], days[-1]
    span, day = timedelta(days=min(_WEEK_DAYS, ((last - first).days + 1) // 2)), timedelta(days=1)
    return split_by_dates((last - 2 * span + day, last - span), (last - span + day, last))


def split_by_attribute(
    searches: PartitionedFrame, name: str, values: tuple[str, str] | None, settings: Settings
) -> Sides:
    """Split by `values` of attribute `name`. By default it must have two, ordered `control` first, then by name."""
    if (name := name.lower()) not in (attributes := tables.list_attributes(searches.columns)):
        hint = suggest_name(name, attributes) if attributes else "Log the arm as a column of the query rows."
        raise UserError(f"The searches have no attribute '{name}'. {hint}")
    candidates = pl.Series(values) if values else _list_top_values(searches, name, settings.limits.attribute_values)
    choices = candidates.filter(
        candidates.is_in(find_disclosable_values(searches, name, candidates, settings).implode())
    )
    if values is None and len(choices) != 2:
        value_list = ", ".join([*choices.head(_MAX_LISTED_VALUES), *["and more"] * (len(choices) > _MAX_LISTED_VALUES)])
        raise UserError(f"{name} has the values: {value_list}. Choose two with --values FIRST,SECOND.")
    first, second = values or sorted(choices, key=lambda value: (value.lower() != "control", value))
    for value in {first, second} - set(choices):
        min_users = settings.privacy.min_users
        raise UserError(f"{name}={value} is personal data, or has fewer than {min_users} people. Check --values.")
    is_second = pl.when(pl.col(name) == first).then(False).when(pl.col(name) == second).then(True)
    return Sides((f"{name}={first}", f"{name}={second}"), is_second, name)


def _list_top_values(searches: PartitionedFrame, name: str, limit: int) -> pl.Series:
    """Return the `limit` values of attribute `name` that the most users have, in descending order of users."""

    def count_users(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.drop_nulls(name).group_by(value=name).agg(users=pl.col("user_id").n_unique().cast(pl.Int64))

    def select_top_values(counts: pl.DataFrame) -> pl.DataFrame:
        return counts.group_by("value").sum().sort("users", "value", descending=[True, False]).head(limit)

    return searches.pipe(count_users).repartition("value").reduce(select_top_values)["value"]
