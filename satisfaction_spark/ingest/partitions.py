"""Recognises input that is partitioned by date, so that a daily run can skip most of it.

Only `key=value` directories and partition columns are used: a date in a file name may be the export date.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import date

from pyspark.sql import Column
from pyspark.sql import functions as F

_DATE_KEY_PATTERN = re.compile(
    r"((event|log|partition|ingest|ingestion|load|arrival|received)_?)?(date|dt|ds|day)", re.I
)
_CALENDAR_KEYS = ("year", "month", "day")


def split_partition_path(path: str) -> tuple[str, dict[str, str]]:
    """Return the directory above the `key=value` directories of the file at `path`, and their keys and values."""
    directories, values = path.split("/")[:-1], {}
    while "=" in directories[-1]:
        key, _, values[key] = directories.pop().partition("=")
    return "/".join(directories), values


def select_time_keys(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if _DATE_KEY_PATTERN.fullmatch(key) or key.lower() in (*_CALENDAR_KEYS, "hour")]


def _select_date_keys(keys: Iterable[str]) -> list[str]:
    keys_by_lowercase = {key.lower(): key for key in keys}
    if set(_CALENDAR_KEYS) <= keys_by_lowercase.keys():
        return [keys_by_lowercase[part] for part in _CALENDAR_KEYS]
    return [key for key in keys_by_lowercase.values() if _DATE_KEY_PATTERN.fullmatch(key)][:1]


def parse_partition_date(values: Mapping[str, str]) -> date | None:
    try:
        return date.fromisoformat("-".join(values[key].zfill(2) for key in _select_date_keys(values)))
    except ValueError:
        return None


def build_partition_date(keys: Iterable[str]) -> Column:
    """Return `parse_partition_date` as a column of a frame whose partition columns are `keys`."""
    parts = [F.col(key).cast("string") for key in _select_date_keys(keys)]
    text = F.regexp_replace(F.concat_ws("-", *parts), r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
    return F.try_to_timestamp(F.when(text.rlike(r"^\d{4}-\d+-\d+$"), text)).cast("date")
