"""Log formats. Each module here declares a `FORMAT`, and its file name is the name that `--format` takes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from satisfaction_spark.ingest.casting import cast_to_text, quote_column
from satisfaction_spark.ingest.schema import normalize_column_name


@dataclass(frozen=True)
class LogFormat:
    build_columns: Callable[[DataFrame], dict[str, Column]] | None = None
    """Builds event columns and attributes from the input rows. None if the input columns are already native."""
    identifying_columns: Collection[str] = ()
    """Input columns, at least one of which every file of this format has."""
    file_type: str | None = None
    """The type of a file whose extension does not determine it."""
    prepare_rows: Callable[[DataFrame], DataFrame] = lambda rows: rows
    """Drops or adds input rows, before `build_columns`."""
    fill_gaps: Callable[[DataFrame], DataFrame] | None = None
    """Fills missing values in typed events from other events, across all the inputs."""
    build_sequence: Callable[[DataFrame], Column] | None = None
    """Builds an integer that orders a user's events with equal timestamps."""
    actions: Mapping[str, str] = field(default_factory=dict)
    """Defaults for `input.actions`."""
    defaults: Mapping[str, str | bool | int] = field(default_factory=dict)
    """Defaults for other `input` settings."""
    expected_rejects: Collection[str] = ()
    """Reject reasons that are expected for this format, and do not count towards `limits.reject_share`."""


def get_field(rows: DataFrame, path: str) -> tuple[Column, T.DataType]:
    """Return the value at the dotted `path` through structs, maps and JSON text, and its type; null if it is absent."""
    value = F.lit(None)
    dtype: T.DataType = rows.schema
    for depth, key in enumerate(path.split(".")):
        names = {normalize_column_name(name): name for name in dtype.names} if isinstance(dtype, T.StructType) else {}
        if isinstance(dtype, T.StructType) and (name := names.get(normalize_column_name(key))):
            value, dtype = quote_column(name) if depth == 0 else value[name], dtype[name].dataType
        elif isinstance(dtype, T.MapType):
            value, dtype = F.try_element_at(value, F.lit(key)), dtype.valueType
        elif isinstance(dtype, T.StringType):
            value = F.get_json_object(value, f"$.{key}")
        else:
            return F.lit(None), T.NullType()
    return value, dtype


def get_text(rows: DataFrame, *paths: str) -> Column:
    """Return the first non-empty field among `paths` as text, or null."""
    texts = [cast_to_text(*get_field(rows, path)) for path in paths]
    return F.coalesce(*(F.when(text != "", text) for text in texts))
