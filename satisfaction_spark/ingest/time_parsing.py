"""Parses timestamps in common formats, without using the system time zone or assuming the order of day and month."""

import polars as pl

from satisfaction_spark.core.tables import UTC_DATETIME

# For each unit of epoch time: its minimum, its maximum (in 2100), and its size in microseconds.
# Finer units start in 1990, so that a date written as digits is not mistaken for an epoch time.
EPOCH_UNITS = [(0, 41 * 10**8, 10**6), (63 * 10**10, 41 * 10**11, 10**3), (63 * 10**13, 41 * 10**14, 1)]
EPOCH_NANOS = (63 * 10**16, 41 * 10**17)

# A date such as 03/04/2024, which means March in some countries and April in others.
AMBIGUOUS_DATE = r"^\s*(\d{1,2})[/-](\d{1,2})[/-](?:\d{4}|\d\d)(?:\D|$)"

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TIMESTAMP_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?<separator>[-/.年 ]) ?"
    r"(?<middle>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,月 ] ?(?<last>\d{1,4})[.日]?"
    r"(?:(?:[t:_]|,? (?:at )?)(?<hour>\d{1,2})[:.](?<minute>\d\d)(?:[:.](?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r" ?(?:(?<meridiem>[ap])\.?m\.?)? ?"
    r"(?<zone>(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zone_hours>\d\d?):?(?<zone_minutes>\d\d)?)?))?$"
)


def parse_times(values: pl.Series, time_zone: str, day_first: bool | None = None) -> pl.Series:
    """Return the text `values` as UTC times, null where unparsable. `time_zone` applies to those with no offset."""
    text = values.str.strip_chars()
    times = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="us", strict=False).dt.replace_time_zone("UTC")
    unparsed_indices = (times.is_null() & text.is_not_null()).arg_true()
    if len(unparsed_indices):
        unparsed_rows = text[unparsed_indices].to_frame("text").with_columns(epoch=_parse_epoch(pl.col("text")))
        date_text = pl.when(pl.col("epoch").is_null()).then("text").str.to_lowercase().str.replace_all(r"\s+", " ")
        date_text = date_text.str.replace(r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)", "${1}-${2}-${3} ${4}:${5}:${6}")
        parts = unparsed_rows.with_columns(date_text.str.extract_groups(_TIMESTAMP_PATTERN).struct.unnest())
        parsed_times = parts.select(pl.coalesce("epoch", _build_timestamp(time_zone, day_first))).to_series()
        times = times.scatter(unparsed_indices, parsed_times)
    return times.set(~times.dt.year().is_between(1970, 2100).fill_null(False), None)


def _parse_epoch(text: pl.Expr) -> pl.Expr:
    integer = text.str.extract(r"^(\d+)(?:[.,]\d*)?$").cast(pl.Int64, strict=False)
    fraction = ("0." + text.str.extract(r"^\d+[.,](\d+)$")).cast(pl.Float64).fill_null(0)
    is_spreadsheet_day = integer.is_between(36_526, 73_000) & (fraction > 0)
    is_digit_date = integer.is_between(19_900_101, 21_001_231)
    candidates = [
        pl.when(integer.is_between(low, high)).then(integer * unit + (fraction * unit).round().cast(pl.Int64))
        for low, high, unit in EPOCH_UNITS
    ]
    micros = pl.coalesce(*candidates, pl.when(integer.is_between(*EPOCH_NANOS)).then(integer // 1000))
    return pl.when(~is_spreadsheet_day & ~is_digit_date).then(micros).cast(UTC_DATETIME)


def _build_timestamp(time_zone: str, day_first: bool | None) -> pl.Expr:
    def parse_integer(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False)

    def parse_month_name(name: str) -> pl.Expr:
        return pl.col(name).str.slice(0, 3).replace_strict(_MONTHS, range(1, 13), default=None)

    first, middle, last = parse_integer("first"), parse_integer("middle"), parse_integer("last")
    is_year_first = pl.col("first").str.contains(r"^\d{4}$")
    is_day_first = pl.coalesce(
        pl.when(parse_month_name("first").is_not_null()).then(False),
        pl.when(parse_month_name("middle").is_not_null() | (pl.col("separator") == ".")).then(True),
        pl.lit(day_first, pl.Boolean),
    )
    year = pl.when(is_year_first).then(first).when(last < 100).then(last + 2000).otherwise(last)
    first_month, middle_month = first.fill_null(parse_month_name("first")), middle.fill_null(parse_month_name("middle"))
    month = pl.when(is_year_first | is_day_first).then(middle_month).when(~is_day_first).then(first_month)
    day = pl.when(is_year_first).then(last).when(is_day_first).then(first).otherwise(middle)
    hour, minute, second = (parse_integer(name).fill_null(0) for name in ("hour", "minute", "second"))
    hour = pl.when(pl.col("meridiem").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("meridiem") == "p"))
    iso_text = pl.format("{}-{}-{} {}:{}:{}", year, month, day, hour, minute, second)
    naive_time = iso_text.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False)
    fraction_us = pl.col("fraction").fill_null("").str.pad_end(6, "0").str.head(6).cast(pl.Int64)
    naive_time += pl.duration(microseconds=fraction_us)
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset_minutes = (parse_integer("zone_hours").fill_null(0) * 60 + parse_integer("zone_minutes").fill_null(0)) * sign
    utc_time = (naive_time - pl.duration(minutes=offset_minutes)).dt.replace_time_zone("UTC")
    has_zone = pl.col("zone").fill_null("") != ""
    return pl.when(has_zone).then(utc_time).otherwise(_convert_to_utc(naive_time, time_zone))


def _convert_to_utc(naive_time: pl.Expr, time_zone: str) -> pl.Expr:
    """Convert `naive_time` in `time_zone` to UTC. A repeated or skipped hour uses the offset before the transition."""
    hour = pl.duration(hours=1)
    utc_time, hour_before = (
        time.dt.replace_time_zone(time_zone, ambiguous="earliest", non_existent="null").dt.convert_time_zone("UTC")
        for time in (naive_time, naive_time - hour)
    )
    return pl.coalesce(utc_time, hour_before + hour)
