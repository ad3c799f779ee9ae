"""Converts a search to items such as `device=mobile` and `term=sofa`, using nothing that happened after it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.core.attributes import AttributeProfile

type Conditions = tuple[str, ...]

TERM_PREFIX = "term="
QUERY_USERS_COLUMN = "_query_users"  # How many users typed the query. It may be null under `MIN_TORSO_USERS`.
MIN_TORSO_USERS = 3
# One row per item, with the ascending indices of the searches that have it.
ITEMS_SCHEMA = pl.Schema({"item": pl.String, "rows": pl.List(pl.UInt32)})
CATEGORIES_SCHEMA = pl.Schema({"phrase": pl.String, "name": pl.String, "value": pl.String})
_query = pl.col("normalized_query")


def _assign_bin(value: pl.Expr, bins: dict[int, str]) -> pl.Expr:
    """Return the label of the last of `bins` whose lower bound is at most `value`."""
    return pl.coalesce(pl.when(value >= start).then(pl.lit(name)) for start, name in reversed(bins.items()))


def _build_flag(condition: pl.Expr) -> pl.Expr:
    return pl.when(condition).then(pl.lit("yes"))


def _build_property_values(time_zone: str) -> dict[str, pl.Expr]:
    hour = pl.col("timestamp").dt.convert_time_zone(time_zone).dt.hour()
    query_users = pl.col(QUERY_USERS_COLUMN).fill_null(1)
    return {
        "length": _assign_bin(pl.col("_terms").list.len(), {1: "1", 2: "2", 3: "3-4", 5: "5+"}),
        "popularity": _assign_bin(query_users, {1: "rare", MIN_TORSO_USERS: "torso", 30: "head"}),
        "results": _assign_bin(pl.col("result_count"), {0: "0", 1: "1-9", 10: "10-99", 100: "100+"}),
        "hour": _assign_bin(hour, {0: "00-05", 6: "06-11", 12: "12-17", 18: "18-23"}),
        "url": _build_flag(text.is_url(_query)),
        "question": _build_flag(text.is_question(_query)),
        "operators": _build_flag(text.has_operator(pl.col("query"))),
    }


_BUILT_IN_NAMES = ("term", *_build_property_values("UTC"))
_BUILT_IN_SOURCES = {
    "popularity": QUERY_USERS_COLUMN,
    "results": "result_count",
    "hour": "timestamp",
    "operators": "query",
}


def negate_item(item: str) -> str:
    return item.replace("=", "!=", 1)


def strip_negation(condition: str) -> str:
    """Return the item of a condition: `term=sofa` for both `term=sofa` and `term!=sofa`."""
    name, _, value = condition.partition("=")
    return f"{name.removesuffix('!')}={value}"


def get_condition_names(groups: Iterable[Conditions]) -> set[str]:
    return {strip_negation(condition).partition("=")[0] for group in groups for condition in group}


def build_term_items(phrases: Iterable[str]) -> pl.Series:
    """Return the item of each term of `phrases`."""
    rows = pl.DataFrame({"phrase": pl.Series(list(phrases), dtype=pl.String)})
    terms = rows.select(term=text.extract_terms(text.normalize_query(pl.col("phrase"))))
    return TERM_PREFIX + terms.explode("term", empty_as_null=False)["term"]


def explode_items(items: pl.DataFrame) -> pl.DataFrame:
    """Return one row per item and search: `number`, the item's index in `items`, and `row`, the search's index."""
    return items.select(row="rows").with_row_index("number").explode("row", empty_as_null=False)


def join_padded_terms(terms: pl.Expr) -> pl.Expr:
    """Join `terms` with surrounding spaces, so that a substring match is a match of whole, consecutive terms."""
    return " " + terms.list.join(" ") + " "


@dataclass(frozen=True)
class Itemizer:
    attributes: AttributeProfile
    time_zone: str
    categories: pl.DataFrame = field(default_factory=CATEGORIES_SCHEMA.to_frame)  # Phrases are space-padded.

    @property
    def attribute_names(self) -> dict[str, str]:
        """The attributes by condition name, which is qualified if it collides with a built-in condition."""
        return self.attributes.qualify_names(_BUILT_IN_NAMES)

    @property
    def category_names(self) -> dict[str, str]:
        """The categories by condition name, which is qualified if it collides with a built-in or an attribute."""
        reserved = {*_BUILT_IN_NAMES, *self.attributes.names}
        names = self.categories["name"].unique().sort()
        return {f"phrase.{name}" if name in reserved else name: name for name in names}

    @property
    def names(self) -> set[str]:
        return {*_BUILT_IN_NAMES, *self.attribute_names, *self.category_names}

    def get_source_columns(self, names: Collection[str]) -> list[str]:
        """Return the columns of the searches table that the conditions in `names` require."""
        sources = _BUILT_IN_SOURCES | self.attribute_names
        return ["user_id", "normalized_query", *sorted(sources[name] for name in names if name in sources)]

    def build_items(self, searches: pl.DataFrame, condition_names: Collection[str] | None = None) -> pl.DataFrame:
        """Return the `ITEMS_SCHEMA` rows of `condition_names` (default: all), in no defined order."""
        return self._build_items(searches, self.names if condition_names is None else set(condition_names), None)

    def build_group_items(self, searches: pl.DataFrame, groups: Collection[Conditions]) -> pl.DataFrame:
        """Return at least the `ITEMS_SCHEMA` rows that `groups` use, without indexing every other term."""
        values = [condition.partition("=")[2] for group in groups for condition in group]
        return self._build_items(searches, get_condition_names(groups), values)

    def _build_items(self, searches: pl.DataFrame, names: set[str], kept_values: list[str] | None) -> pl.DataFrame:
        values = _build_property_values(self.time_zone)
        values |= {key: self.attributes.build_category(name) for key, name in self.attribute_names.items()}
        values["term"] = pl.col("_terms")
        category_keys = {name: key for key, name in self.category_names.items() if key in names}
        if category_keys or {"term", "length"} & names:
            searches = searches.with_columns(_terms=text.extract_terms(_query))
        value, row, parts = pl.col("value"), pl.col("row"), [ITEMS_SCHEMA.to_frame(eager=False)]
        for name in (name for name in values if name in names):
            rows = searches.lazy().select(value=values[name]).with_row_index("row")
            rows = rows.explode("value", empty_as_null=False) if name == "term" else rows
            rows = rows.filter(value.is_not_null() if kept_values is None else value.is_in(kept_values))
            rows = rows.filter((value.hash(1) ^ row.hash(2)).is_first_distinct()) if name == "term" else rows
            parts.append(rows.group_by("value").agg(rows="row").select(item=f"{name}=" + value, rows="rows"))
        if category_keys:
            parts.append(self._build_category_items(searches, category_keys).lazy())
        return pl.concat(parts).collect(engine="in-memory")

    def _build_category_items(self, searches: pl.DataFrame, category_keys: dict[str, str]) -> pl.DataFrame:
        item = pl.col("name").replace_strict(category_keys) + "=" + pl.col("value")
        categories = self.categories.filter(pl.col("name").is_in(list(category_keys))).select("phrase", item=item)
        phrases = categories["phrase"].unique().implode()
        matches = join_padded_terms(pl.col("_terms")).str.extract_many(phrases, overlapping=True)
        rows = searches.select(phrase=matches).with_row_index("row").explode("phrase")
        return rows.join(categories, on="phrase").group_by("item").agg(rows=pl.col("row").unique().sort())
