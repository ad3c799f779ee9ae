"""Parses numbers, booleans and lists from text, including locale-specific and spreadsheet formats."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from satisfaction_spark.core.tables import UTC_DATETIME
from satisfaction_spark.ingest.schema import REJECT_REASON, UNPARSED_COLUMNS, PolarsType
from satisfaction_spark.ingest.time_parsing import parse_times

_NULL_TEXTS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "undefined", "-", "\\n", "(not set)"]
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)


@dataclass(frozen=True)
class ParseOptions:
    """The conventions for times and numbers in one file."""

    time_zone: str = "UTC"
    day_first: bool | None = None
    decimal_comma: bool = False


def parse_columns(rows: pl.DataFrame, types: Mapping[str, PolarsType], options: ParseOptions) -> pl.DataFrame:
    """Parse the text columns named in `types`. An invalid value becomes null and is noted in `UNPARSED_COLUMNS`.

    An invalid timestamp sets `REJECT_REASON`, as does any invalid value if `rows` lacks `UNPARSED_COLUMNS`.
    """
    for name, dtype in types.items():
        text = rows[name].str.strip_chars()
        parsed_values = _parse_series(text, dtype, options)
        unparsed_text = text.set(parsed_values.is_not_null(), None).str.to_lowercase()
        is_unparsed = pl.lit(~unparsed_text.is_in(_NULL_TEXTS))
        if name == "timestamp" or UNPARSED_COLUMNS not in rows:
            errors = pl.coalesce(REJECT_REASON, pl.when(is_unparsed).then(pl.lit(f"unreadable {name}")))
        else:
            names = pl.col(UNPARSED_COLUMNS)
            errors = (
                pl.when(is_unparsed).then(names.fill_null("") + f"{name} ").otherwise(names).alias(UNPARSED_COLUMNS)
            )
        rows = rows.with_columns(parsed_values.alias(name), errors)
    return rows


def _parse_series(text: pl.Series, dtype: PolarsType, options: ParseOptions) -> pl.Series:
    if dtype == UTC_DATETIME:
        return parse_times(text, options.time_zone, options.day_first)
    column = pl.col(text.name)
    value: pl.Expr
    if dtype == pl.Boolean:
        value = column.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
    elif isinstance(dtype, pl.List):
        # A JSON array, or ids separated by commas, semicolons, pipes or spaces.
        ids = column.str.extract_all(r""""[^"]*"|'[^']*'|[^\s,;|\[\]]+""")
        ids = ids.list.eval(pl.element().str.strip_chars("\"'"))
        value = pl.when(~column.str.to_lowercase().is_in(_NULL_TEXTS)).then(ids)
    else:
        value = _parse_number(column, dtype, options.decimal_comma)
    return text.to_frame().select(value).to_series()


def _parse_number(text: pl.Expr, dtype: PolarsType, decimal_comma: bool) -> pl.Expr:
    plain_number = text.cast(pl.Float64, strict=False)
    is_dotted_thousands = pl.lit(decimal_comma and dtype.is_integer()) & text.str.contains(r"^[1-9]\d{0,2}\.\d{3}$")
    number_text: pl.Expr = pl.when(plain_number.is_null() | is_dotted_thousands).then(text)
    number_text = number_text.str.replace(r'^\{\s*"index"\s*:\s*"?(\d+)"?\s*\}$', "${1}")
    number_text = number_text.str.replace_all(r"[\s'’\p{Sc}]", "").str.normalize("NFKC").str.replace("−", "-")
    has_comma_groups = number_text.str.contains(r"^-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?$")
    if decimal_comma and not dtype.is_integer():
        has_comma_groups &= ~number_text.str.contains(r"^-?\d+,\d+$")
    has_dot_groups = number_text.str.contains(r"^-?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?$")
    if not decimal_comma:
        has_dot_groups &= ~number_text.str.contains(r"^-?\d+\.\d+$")
    decimal_text = (
        pl.when(has_comma_groups).then(number_text.str.replace_all(",", ""))
        .when(has_dot_groups).then(number_text.str.replace_all(".", "", literal=True).str.replace(",", "."))
        .otherwise(number_text.str.replace(",", "."))
    )  # fmt: skip
    number = pl.coalesce(decimal_text.cast(pl.Float64, strict=False), plain_number)
    is_valid = number.is_finite() & ((number == number.floor()) | (not dtype.is_integer()))
    return pl.when(is_valid).then(number).cast(dtype, strict=False)
