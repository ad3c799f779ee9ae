"""The stored JSON documents of an output. Each module defines the pydantic models of one document."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    import polars as pl


class Document(BaseModel):
    """An immutable document or a part of one. Unset fields are not serialized."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)

    @classmethod
    def parse_rows(cls, rows: "pl.DataFrame") -> list[Self]:
        return [cls.model_validate(row) for row in rows.iter_rows(named=True)]

    def to_dict(self) -> dict[str, Any]:
        """Return the content as JSON values, for the public functions that return dictionaries."""
        return self.model_dump(mode="json", exclude_unset=True)


class Estimate(Document):
    """A statistic with its 95% confidence interval."""

    value: float
    interval: tuple[float, float]


class Share(Document):
    """A proportion of `n` rows with its 95% confidence interval, in which the user is the unit."""

    estimate: float
    ci_low: float | None
    ci_high: float | None
    n: float
