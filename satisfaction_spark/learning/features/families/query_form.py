"""Length and character features of the original and the normalised query."""

import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Family, Feature, Moment
from satisfaction_spark.learning.features.query_forms import build_form_features, count_version_characters


def _build_counts(context: FeatureContext) -> pl.DataFrame:
    versions = count_version_characters(context).items()
    return pl.DataFrame({f"{version}_{column.name}": column for version, counts in versions for column in counts})


FAMILY = Family(
    doc="The query's length and characters (Sarigil et al. 2017, table 10): as typed, and normalised to its terms "
    "without stop words or repeats.",
    available_at=Moment.BEFORE_SUBMISSION,
    prepare=_build_counts,
    features=[
        Feature(f"{version}_{name}", value, f"{description} in the {version} query.")
        for version in ("original", "normalised")
        for name, (value, description) in build_form_features(f"{version}_").items()
    ],
)
