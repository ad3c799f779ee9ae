"""Features of the external sensor readings taken during a search."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment

_DESCRIPTIONS = {
    "mean": "The mean reading of the sensor NAME.",
    "deviation": "The standard deviation of its readings.",
    "min": "Its minimum reading.",
    "max": "Its maximum reading.",
}

FAMILY = Family(
    doc="External readings from `labels.sensors`, summarised over the search (Feild 2009, table 6).",
    available_at=Moment.SEARCH_END,
    features=[
        Feature(f"NAME_{statistic}", pl.col(f"^_sensor_.*_{statistic}$").name.map(lambda name: name[8:]), description)
        for statistic, description in _DESCRIPTIONS.items()
    ],
)
