"""Opens the files, directories, globs, Delta tables and catalog tables that `--input` names."""

import io
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import LimitSettings
from satisfaction_spark.core.tables import DateRange, require_columns
from satisfaction_spark.ingest import delimited, partitions, schema
from satisfaction_spark.ingest.casting import cast_to_text, quote_column
from satisfaction_spark.ingest.schema import PARTITION_DATE, RAW_ROW, REJECT_REASON, normalize_column_name
from satisfaction_spark.storage import file_systems
from satisfaction_spark.storage.file_systems import FileSystem, escape_glob, get_file_system, qualify_path

FILE_TYPES = {"parquet": "parquet", "pq": "parquet", "csv": "csv", "txt": "csv", "tsv": "tsv", "tab": "tsv"}
FILE_TYPES |= dict.fromkeys(["json", "jsonl", "ndjson"], "json")
READ_HINT = "Check that the file is complete, and that its extension matches its type."
_IGNORED_EXTENSIONS = ("md", "yaml", "yml")
_OPTION_ALIASES = {"delimiter": "sep", "charset": "encoding", "multiline": "multiLine"}
_JSON_ARRAY = "json_array"
_DELTA_LOG = "_delta_log"
_TABLE_FORMATS_BY_MARKER = {_DELTA_LOG: "Delta", ".hoodie": "Hudi"}


@dataclass(frozen=True)
class ReadOptions:
    expected_columns: Collection[str]  # Column names by which to recognise a header.
    limits: LimitSettings
    file_type: str | None = None  # Overrides every extension.
    default_file_type: str | None = None  # For a file whose extension does not determine its type.
    options: delimited.ReaderOptions = field(default_factory=dict)
    dates: DateRange | None = None  # The partitions to read, or None for all.


@dataclass(frozen=True)
class Source:
    """Unparsed input rows that share one set of columns, plus `RAW_ROW`, `REJECT_REASON` and `PARTITION_DATE`."""

    rows: DataFrame
    name: str
    is_text: bool = False
    decimal_comma: bool = False
    time_partitions: Sequence[str] = ()
    dates: frozenset[date] = frozenset()  # The dates of all input partitions, read or not.

    @property
    def columns(self) -> list[str]:
        return [name for name in self.rows.columns if name not in schema.INTERNAL_COLUMNS]

    def get_text(self, name: str) -> Column:
        return cast_to_text(quote_column(name), self.rows.schema[name].dataType)

    def resolve_columns(self, required_columns: Sequence[str]) -> dict[str, str]:
        """Map stored names to input names. Raise `UserError` if one of `required_columns` is absent in any spelling."""
        required_by_key = {normalize_column_name(name): name for name in required_columns}
        input_names: dict[str, str] = {}
        for name in self.columns:
            if name not in self.time_partitions:
                stored_name = required_by_key.get(normalize_column_name(name)) or schema.get_stored_name(name)
                if input_names.setdefault(stored_name, name) != name:
                    other_name = input_names[stored_name]
                    raise UserError(f"{self.name} has both '{other_name}' and '{name}'. Rename or remove one.")
        require_columns(input_names, required_columns, self.name)
        return input_names


def build_frame_source(frame: DataFrame, name: str, keys: Sequence[str] = ()) -> Source:
    """Wrap the typed `frame`, whose partition columns are `keys`."""
    internal_columns = {
        RAW_ROW: F.to_json(F.struct(*map(quote_column, frame.columns))),
        REJECT_REASON: F.lit(None).cast("string"),
        PARTITION_DATE: partitions.build_partition_date(keys),
    }
    return Source(frame.withColumns(internal_columns), name, time_partitions=partitions.select_time_keys(keys))


def open_sources(spark: SparkSession, inputs: Sequence[str], read_options: ReadOptions) -> list[Source]:
    table_names = [name.removeprefix("table:") for name in dict.fromkeys(inputs) if name.startswith("table:")]
    locations = [name for name in dict.fromkeys(inputs) if not name.startswith("table:")]
    groups, get_cached_file_system = defaultdict(list), cache(partial(get_file_system, spark))
    delta_tables = [name for name in locations if _is_delta_table(spark, qualify_path(spark, name))]
    paths = sorted({path for name in locations if name not in delta_tables for path in _list_data_files(spark, name)})
    _require_no_table_files(spark, paths)
    dates = {path: partitions.parse_partition_date(partitions.split_partition_path(path)[1]) for path in paths}
    start, end = read_options.dates or (date.min, date.max)
    selected_paths = [path for path, day in dates.items() if day is None or start <= day <= end]
    for path in selected_paths or paths[:1]:  # With no partition in range, read one file for its columns.
        file_type, (base_path, values) = _infer_file_type(path, read_options), partitions.split_partition_path(path)
        layout = None
        if file_type in ("csv", "tsv"):
            options = _build_reader_options(file_type, read_options)
            file_system = get_cached_file_system(base_path)
            layout = delimited.infer_layout(file_system, path, options, read_options.expected_columns)
        elif file_type == "json" and _is_multiline_array(get_cached_file_system(base_path), path, read_options):
            file_type = _JSON_ARRAY
        if layout or file_type in ("parquet", "json", _JSON_ARRAY):
            groups[file_type, layout, base_path if values else None, tuple(values)].append(path)
    all_dates = frozenset(filter(None, dates.values()))
    sources = [_open_table(spark, name, read_options) for name in table_names]
    sources += [_open_delta_table(spark, name, read_options) for name in delta_tables]
    sources += [_open_files(spark, files, *key, read_options, all_dates) for key, files in groups.items()]
    if not sources:
        raise UserError(f"There are no rows in {', '.join(inputs)}.")
    return sources


def _list_data_files(spark: SparkSession, name: str) -> list[str]:
    try:
        paths = file_systems.list_files(spark, qualify_path(spark, name))
    except AnalysisException as error:
        raise UserError(f"The path {name} does not exist. Pass a file, a directory, a glob or table:NAME.") from error
    return [path for path in paths if path.rpartition(".")[2].lower() not in _IGNORED_EXTENSIONS]


def _format_path(path: str) -> str:
    return str(file_systems.get_local_path(path) or path)


def _infer_file_type(path: str, read_options: ReadOptions) -> str:
    suffixes = [suffix for suffix in path.rpartition("/")[2].lower().split(".")[1:] if suffix not in delimited.CODECS]
    extension = suffixes[-1] if suffixes else ""
    extension_type = None if extension == "txt" and read_options.default_file_type else FILE_TYPES.get(extension)
    if file_type := read_options.file_type or extension_type or read_options.default_file_type:
        return file_type
    raise UserError(
        f"Cannot infer the type of {_format_path(path)} from its name. Parquet, CSV, TSV and JSON Lines are read: "
        "set --format to parquet, csv, tsv or json, or exclude the file with a glob."
    )


def _build_reader_options(file_type: str, read_options: ReadOptions) -> delimited.ReaderOptions:
    defaults = delimited.DEFAULT_OPTIONS.get(file_type, {})
    return {**defaults, **{_OPTION_ALIASES.get(key.lower(), key): value for key, value in read_options.options.items()}}


def _open_table(spark: SparkSession, name: str, read_options: ReadOptions) -> Source:
    if not spark.catalog.tableExists(name):
        raise UserError(f"There is no table {name}. Use its qualified name, as in table:CATALOG.SCHEMA.TABLE.")
    keys = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
    return _open_partitioned_frame(spark.table(name), f"table {name}", keys, read_options)


def _is_delta_table(spark: SparkSession, path: str) -> bool:
    return not set(path) & set("*?[{") and get_file_system(spark, path).exists(f"{path}/{_DELTA_LOG}")


def _open_delta_table(spark: SparkSession, name: str, read_options: ReadOptions) -> Source:
    path = qualify_path(spark, name)
    try:
        frame = spark.read.format("delta").load(path)
        detail = spark.sql(f"DESCRIBE DETAIL delta.`{path.replace('`', '``')}`").collect()[0]
    except (Py4JJavaError, PySparkException) as error:
        if "DATA_SOURCE_NOT_FOUND" not in str(error):
            raise
        raise UserError(
            f"{path} is a Delta table, and this Spark has no Delta data source. Its Parquet files include deleted "
            "rows, so they are not read directly. Add Delta Lake (delta-spark) to Spark with spark-submit --packages "
            "and its two session settings, or export the table's current rows to Parquet."
        ) from error
    return _open_partitioned_frame(frame, name, list(detail["partitionColumns"]), read_options)


def _require_no_table_files(spark: SparkSession, paths: Sequence[str]) -> None:
    """Reject files inside a table directory, which a glob, a partition or a parent directory can select."""
    roots = {partitions.split_partition_path(path)[0] for path in paths}
    directories = {root.rsplit("/", depth)[0] for root in roots for depth in (0, 1)}
    for directory in sorted(name for name in directories if not name.endswith((":", "/"))):
        file_system = get_file_system(spark, directory)
        for marker, table_format in _TABLE_FORMATS_BY_MARKER.items():
            if file_system.exists(f"{directory}/{marker}"):
                raise UserError(
                    f"The input includes files of the {table_format} table {directory}, which contain deleted rows. "
                    f"Pass {'that directory, or ' * (marker == _DELTA_LOG)}table:NAME as the input, on a Spark with "
                    f"{table_format}; or export the table's current rows to Parquet."
                )


def _open_partitioned_frame(frame: DataFrame, name: str, keys: Sequence[str], read_options: ReadOptions) -> Source:
    if read_options.dates:
        day = partitions.build_partition_date(keys)
        frame = frame.where(day.isNull() | day.between(*read_options.dates))
    return build_frame_source(frame, name, keys)


def _is_multiline_array(file_system: FileSystem, path: str, read_options: ReadOptions) -> bool:
    """Return whether the option `multiLine` applies to the file. On JSON Lines, Spark would read only the first row."""
    options = _build_reader_options("json", read_options)
    if str(options.get("multiLine")).lower() != "true":
        return False
    first_line, line_terminator, _ = delimited.read_head(file_system, path, options).lstrip().partition("\n")
    return bool(line_terminator) and first_line.startswith("[") and not first_line.rstrip().endswith("]")


def _open_files(
    spark: SparkSession,
    paths: list[str],
    file_type: str,
    layout: delimited.DelimitedLayout | None,
    base_path: str | None,
    keys: Sequence[str],
    read_options: ReadOptions,
    dates: frozenset[date],
) -> Source:
    name, options = _format_path(paths[0]), _build_reader_options(file_type, read_options)
    reader = spark.read.option("basePath", base_path) if base_path else spark.read
    if file_type == "parquet":
        frame = reader.options(mergeSchema=len(paths) > 1).parquet(*map(escape_glob, paths))
        rows = build_frame_source(_convert_nanosecond_times(frame, paths[0]), name, keys).rows
        return Source(rows, name, time_partitions=partitions.select_time_keys(keys), dates=dates)
    if layout:
        rows = delimited.read_delimited(reader, paths, layout, options)
    else:
        # Numbers stay text until their column's type is known, so that the id 007 keeps its zeros.
        options = {"primitivesAsString": True, **options, "multiLine": file_type == _JSON_ARRAY}
        reader = reader.options(**options, columnNameOfCorruptRecord=REJECT_REASON)
        rows = _add_json_internal_columns(reader.json(list(map(escape_glob, paths))), name)
    max_chars = read_options.limits.line_chars
    reason = (
        F.when(F.length(RAW_ROW) > max_chars, f"line longer than {max_chars:,} characters")
        .when(F.col(REJECT_REASON).isNotNull(), F.col(REJECT_REASON))
        .when(F.col(RAW_ROW).contains("\ufffd"), "undecodable text (see input.options.encoding)")
    )
    rows = rows.withColumns({REJECT_REASON: reason, PARTITION_DATE: partitions.build_partition_date(keys)})
    decimal_comma = layout is not None and layout.separator == ";"
    return Source(rows, name, True, decimal_comma, partitions.select_time_keys(keys), dates)


def _convert_nanosecond_times(frame: DataFrame, path: str) -> DataFrame:
    """Convert nanosecond times with no zone, which Spark reads as integers and only the Parquet footer identifies."""
    integer_names = {name for name, dtype in frame.dtypes if dtype == "bigint"}
    if not integer_names:
        return frame
    file_system = get_file_system(frame.sparkSession, path)
    footer = file_system.read(path, -8 - int.from_bytes(file_system.read(path, -8)[:4], "little"))
    for arrow_field in pq.read_schema(io.BytesIO(footer)):
        if arrow_field.name in integer_names and pa.types.is_timestamp(arrow_field.type) and not arrow_field.type.tz:
            interval = (quote_column(arrow_field.name).cast("decimal(19,0)") / 10**9).cast("interval second")
            frame = frame.withColumn(arrow_field.name, F.expr("TIMESTAMP_NTZ '1970-01-01'") + interval)
    return frame


def _add_json_internal_columns(frame: DataFrame, name: str) -> DataFrame:
    fields = [column for column in frame.columns if column != REJECT_REASON]
    if not fields:
        raise UserError(
            f"{name} contains no JSON Lines. Expected one object per line; for a single array, set "
            "input.options.multiLine to true."
        )
    malformed_text = F.col(REJECT_REASON) if REJECT_REASON in frame.columns else F.lit(None).cast("string")
    raw_row = F.coalesce(malformed_text, F.to_json(F.struct(*map(quote_column, fields))))
    return frame.withColumns({RAW_ROW: raw_row, REJECT_REASON: F.when(malformed_text.isNotNull(), "malformed JSON")})
