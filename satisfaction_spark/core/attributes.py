"""Classifies each attribute as categorical, numeric (binned by quartile) or excluded."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from satisfaction_spark.core import privacy, tables
from satisfaction_spark.core.settings import Settings

_MAX_CATEGORICAL_NUMBERS = 12  # A numeric attribute with at most this many distinct values is categorical.
_OUTCOME_NAME = re.compile(
    r"(^|_)(clicks|clicked|(has|had|num|n)_click|click_(count|position|rank)|dwell|converted|conversions?|purchased"
    r"|abandoned|failed|success|satisfied|satisfaction|bounced)(_|$)"
)
_ID_NAME = re.compile(r"(^|_)(id|uid|uuid|guid|ip|token|cookie|email|phone|card)(_|$)|(user|client|session|visitor)id$")


@dataclass(frozen=True)
class AttributeProfile:
    categories: list[str] = field(default_factory=list)
    edges: dict[str, list[float]] = field(default_factory=dict)  # The quartiles of each numeric attribute.
    excluded: dict[str, str] = field(default_factory=dict)  # The reason for each excluded attribute.

    @property
    def names(self) -> list[str]:
        return sorted([*self.categories, *self.edges])

    def qualify_names(self, reserved_names: Collection[str]) -> dict[str, str]:
        """Map each published name to its attribute. A NAME in `reserved_names` is published as `attribute.NAME`."""
        return {f"attribute.{name}" if name in reserved_names else name: name for name in self.names}

    def build_category(self, name: str) -> pl.Expr:
        """Return the attribute's category or bin label, or null. The caller must apply `privacy.min_users`."""
        if name not in self.edges:
            return pl.when(pl.col(name) != pl.col("user_id")).then(name).alias(name)
        bounds, number = [f"{edge:g}" for edge in self.edges[name]], cast_to_number(name)
        labels = [f"<={bounds[0]}", *(f"{low}..{high}" for low, high in itertools.pairwise(bounds)), f">{bounds[-1]}"]
        bin_index = pl.sum_horizontal(number > edge for edge in self.edges[name])
        return pl.when(number.is_not_null()).then(pl.lit(pl.Series(labels)).gather(bin_index)).alias(name)


def cast_to_number(name: str) -> pl.Expr:
    number = pl.col(name).cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number)


def profile_attributes(
    sample: pl.DataFrame, settings: Settings, names: Collection[str] | None = None
) -> AttributeProfile:
    """Classify the attributes in `names`, by default all of them, from a `sample` of `searches`."""
    profile = AttributeProfile()
    user_ids, user_count = sample["user_id"].unique().implode(), sample["user_id"].n_unique()
    for name in tables.list_attributes(sample.columns) if names is None else names:
        values, numbers = sample[name].drop_nulls(), sample.select(cast_to_number(name)).to_series().drop_nulls()
        unique_values = values.unique()
        has_many_numbers = len(unique_values) > _MAX_CATEGORICAL_NUMBERS and len(numbers) >= 0.95 * len(values)
        is_numeric = has_many_numbers and not _ID_NAME.search(name)
        personal_share = unique_values.to_frame().select(privacy.is_personal(pl.col(name)).mean()).item()
        if name in settings.input.outcomes:
            profile.excluded[name] = "it is listed in input.outcomes"
        elif _OUTCOME_NAME.search(name):
            profile.excluded[name] = "its name says that it records how the search ended"
        elif name.startswith(tables.COLLISION_PREFIX) and name.removeprefix(tables.COLLISION_PREFIX) in tables.SEARCHES:
            profile.excluded[name] = "it has the name of a column that sessionizing derives"
        elif not len(values):
            continue
        elif values.is_in(user_ids).mean() > 0.9 and unique_values.is_in(user_ids).sum() > 0.5 * user_count:  # type: ignore[operator]
            profile.excluded[name] = "it holds user ids"
        elif is_numeric and numbers.abs().max() < 1e9:  # type: ignore[operator]
            quartiles = np.quantile(numbers.to_numpy(), [0.25, 0.5, 0.75])
            profile.edges[name] = sorted({float(f"{edge:.3g}") for edge in quartiles})
        elif len(unique_values) > settings.limits.attribute_values or len(unique_values) > max(50, len(values) / 2):
            profile.excluded[name] = f"it looks like an id, with at least {len(unique_values):,} distinct values"
        elif personal_share > 0.5:
            profile.excluded[name] = "its values look like email addresses, phone or card numbers"
        else:
            profile.categories.append(name)
    return profile
