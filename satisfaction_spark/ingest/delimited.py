"""Infers the layout of CSV and TSV files, and reads them as text columns."""

import csv
import io
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import or_

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql import types as T

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.ingest.schema import RAW_ROW, REJECT_REASON, normalize_column_name
from satisfaction_spark.storage.file_systems import FileSystem, escape_glob

type ReaderOptions = Mapping[str, str | bool | int]  # Options of Spark's `DataFrameReader`.

CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd"}
# Quoting is disabled for a TSV, where one quotation mark in a query would otherwise consume the rows after it.
DEFAULT_OPTIONS: dict[str, ReaderOptions] = {"csv": {"quote": '"'}, "tsv": {"quote": "", "sep": "\t"}}
_HEAD_BYTES = 2**16
_MAX_PREAMBLE_ROWS = 30


@dataclass(frozen=True)
class DelimitedLayout:
    """The dialect and header of a file. Only files with equal layouts are read together: Spark binds by position."""

    separator: str
    column_names: tuple[str, ...]
    preamble: tuple[tuple[str, ...], ...]  # The header, and any title rows above it.
    line_terminator: str
    has_spaces: bool  # Whether a space follows each separator.


def infer_layout(
    file_system: FileSystem, path: str, options: ReaderOptions, expected_columns: Collection[str]
) -> DelimitedLayout | None:
    """Return the layout of the file at `path`, or None if it is empty.

    The header is the first row with the most `expected_columns`, or else the first with three non-blank cells.
    """
    head = read_head(file_system, path, options)
    line_terminator = "\r" if "\r" in head and "\n" not in head else "\n"
    lines = [line for line in head.splitlines() if line.strip(' \t,;|"')][:_MAX_PREAMBLE_ROWS]
    if not lines:
        return None
    has_header = str(options.get("header", True)).lower() == "true"
    expected_names = set(map(normalize_column_name, expected_columns))

    def split_cells(line: str, separator: str) -> tuple[str, ...]:
        is_unquoted = not options["quote"] or len(separator) > 1
        return tuple(line.split(separator) if is_unquoted else next(csv.reader([line], delimiter=separator)))

    def score_header(index: int) -> tuple[int, int]:
        row = line_cells[index]
        match_count = len(expected_names & set(map(normalize_column_name, row)))
        return (match_count, 0) if match_count >= 2 else (0, sum(bool(cell.strip()) for cell in row) >= 3)

    separators = [str(options.get("sep") or _detect_separator(line)) for line in lines]
    line_cells = list(map(split_cells, lines, separators))
    header_index = max(range(len(lines)), key=score_header) if has_header else 0
    separator, header = separators[header_index], line_cells[header_index]
    if not has_header:
        column_count = max(len(split_cells(row, separator)) for row in lines)
        return DelimitedLayout(
            separator, tuple(f"_c{index}" for index in range(column_count)), (), line_terminator, False
        )
    names = tuple(cell.strip() or f"_blank{index}" for index, cell in enumerate(header))
    if len({name.lower() for name in names}) < len(names):
        raise UserError(f"The header of {path} names a column twice: {', '.join(names)}. Rename one of them.")
    has_spaces = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    preamble = (split_cells(line, separator) for line in lines[: header_index + 1])
    preamble_rows = tuple(tuple(cell.lstrip() if has_spaces else cell for cell in row) for row in preamble)
    return DelimitedLayout(separator, names, preamble_rows, line_terminator, has_spaces)


def _detect_separator(line: str) -> str:
    with suppress(csv.Error):
        return csv.Sniffer().sniff(line, ",;\t|").delimiter
    return ","


def read_head(file_system: FileSystem, path: str, options: ReaderOptions) -> str:
    codec, encoding = CODECS.get(path.rpartition(".")[2].lower()), str(options.get("encoding", "utf-8"))
    try:
        content = file_system.read(path, 2**21 if codec else _HEAD_BYTES)
        head = pa.input_stream(io.BytesIO(content), compression=codec).read(_HEAD_BYTES)
        text = str(head.decode(encoding, errors="replace")).removeprefix("\ufeff")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}. It may be corrupt, or have the wrong extension.") from error
    except LookupError as error:
        raise UserError(f"input.options.encoding '{encoding}' is unknown. Use a name such as windows-1252.") from error
    if "\0" in text[:16]:
        raise UserError(f"{path} is not {encoding} text. If it is UTF-16, set input.options.encoding in the config.")
    return text


def read_delimited(
    reader: DataFrameReader, paths: list[str], layout: DelimitedLayout, options: ReaderOptions
) -> DataFrame:
    """Return text columns, `RAW_ROW`, and a `REJECT_REASON` for a row with extra cells or an unclosed quotation."""
    is_wide_encoding = "16" in str(options.get("encoding", "")) or "32" in str(options.get("encoding", ""))
    is_multiline = bool(options["quote"]) or is_wide_encoding
    dialect: dict[str, str | int] = {"escape": '"', "multiLine": is_multiline, **options, "sep": layout.separator}
    if str(dialect["multiLine"]).lower() == "true":  # Spark would apply the first line's ending to every line.
        dialect.setdefault("lineSep", layout.line_terminator)
    dialect.setdefault("ignoreLeadingWhiteSpace", layout.has_spaces)
    csv_options = {key: str(value) for key, value in dialect.items() if key != "header"}
    schema = T.StructType([T.StructField(f"_{index}", T.StringType()) for index in range(len(layout.column_names))])
    frame = reader.options(**csv_options, header=bool(layout.preamble), columnNameOfCorruptRecord=RAW_ROW).csv(
        list(map(escape_glob, paths)), schema=T.StructType([*schema, T.StructField(RAW_ROW, T.StringType())])
    )
    # Spark retains a byte-order mark in the first cell, and a carriage return in the last.
    trimmed_cells = {name: F.nullif(F.btrim(name, F.lit("\ufeff\r")), F.lit("")) for name in schema.names}
    frame = frame.withColumns(trimmed_cells)
    cells = [F.coalesce(name, F.lit("")) for name in schema.names]
    line = F.concat_ws(layout.separator, *cells)
    # Spark also marks a row with too few cells as corrupt. Accept it, since trailing empty cells are often omitted.
    overflow_names = [f"_overflow{index}" for index in range(8)]
    overflow_schema = ", ".join(f"{name} string" for name in [*schema.names, *overflow_names])
    overflow_options = {key: csv_options[key] for key in ("sep", "quote", "escape")}
    overflow = F.from_csv(F.col(RAW_ROW), overflow_schema, overflow_options)
    overflow_text = F.trim(F.concat_ws("", *(overflow[name] for name in overflow_names)))
    has_extra_cells = F.col(RAW_ROW).isNotNull() & (overflow_text != "")
    is_unclosed = F.col(RAW_ROW).isNotNull() & line.rlike(r"[\r\n].") & (cells[-1] == "")
    reason = F.when(has_extra_cells, "more cells than the header").when(is_unclosed, "unclosed quotation mark")
    padded_preamble = ((*row, *[""] * len(cells))[: len(cells)] for row in layout.preamble)
    is_blank = F.trim(F.concat(*cells)) == ""
    is_skipped = reduce(or_, (line == layout.separator.join(row) for row in padded_preamble), is_blank)
    partition_names = [name for name in frame.columns if name not in (*schema.names, RAW_ROW)]
    name_pairs = zip(schema.names, layout.column_names, strict=True)
    columns = [F.col(raw_name).alias(name) for raw_name, name in name_pairs if not name.startswith("_blank")]
    header_names = {name.lower() for name in layout.column_names}
    return frame.where(~is_skipped).select(
        *columns,
        *(name for name in partition_names if name.lower() not in header_names),
        F.coalesce(F.col(RAW_ROW), line).alias(RAW_ROW),
        reason.alias(REJECT_REASON),
    )
