"""Encodes the label lift of frequent subsequences (episodes) of a search's most recent actions."""

from itertools import combinations

import polars as pl

from satisfaction_spark.learning.encoders import Encoder
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.families.lead_up import add_pre_switch_totals
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.trails import build_transitions
from satisfaction_spark.learning.tasks.task import Task

_WINDOW_SIZE, _MAX_EPISODE_LENGTH = 6, 4
_MIN_SEARCHES, _MAX_EPISODES, _PRIOR_ROWS = 20, 60, 50


def _build_tails(context: FeatureContext) -> pl.Series:
    """Return, for each search, the session's last `_WINDOW_SIZE` action letters before any switch or exit of it."""
    letter, search_number = pl.col("letter"), pl.col("search_number")
    actions = build_transitions(context, Moment.SEARCH_END).group_by("row", maintain_order=True).agg(letter.str.join())
    rows = add_pre_switch_totals(context.searches).with_columns(actions["letter"])
    prefixes = (pl.when(search_number > lag).then(letter.shift(lag)) for lag in range(_WINDOW_SIZE - 1, 0, -1))
    history = pl.concat_str(*prefixes, letter.str.head(1), "pre_switch_letters", ignore_nulls=True)
    return rows.select(history.str.tail(_WINDOW_SIZE)).to_series()


@memoize
def _extract_episodes(context: FeatureContext) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each search's `tail`, and each distinct tail's `episode`s: subsequences that end with its last letter."""
    tails = _build_tails(context).alias("tail")
    pairs = {
        (tail, "".join(prefix) + tail[-1])
        for tail in tails.unique()
        for size in range(_MAX_EPISODE_LENGTH)
        for prefix in combinations(tail[:-1], size)
    }
    return tails.to_frame(), pl.DataFrame(sorted(pairs), {"tail": pl.String, "episode": pl.String}, orient="row")


def _fit_episodes(examples: Examples) -> dict[str, float]:
    tails, episodes = _extract_episodes(examples.context)
    labeled_tails, rate = tails.with_columns(label=examples.y).filter(examples.has_label), examples.smoothed_rate
    counts = labeled_tails.group_by("tail").agg(searches=pl.len(), positives=pl.col("label").sum())
    totals = episodes.join(counts, on="tail").group_by("episode").agg(pl.col("searches", "positives").sum())
    totals = totals.filter(pl.col("searches") >= _MIN_SEARCHES)
    lift = ((pl.col("positives") + _PRIOR_ROWS * rate) / (pl.col("searches") + _PRIOR_ROWS) / rate).log()
    strength = lift.abs() * pl.col("searches").sqrt()
    return dict(totals.sort(-strength, "episode").head(_MAX_EPISODES).select("episode", lift).rows())


def _apply_episodes(state: dict[str, float], context: FeatureContext, task: Task) -> dict[str, pl.Series]:
    tails, episodes = _extract_episodes(context)
    lifts = episodes["episode"].replace_strict(state, default=None, return_dtype=pl.Float64)
    episodes, lift = episodes.with_columns(lift=lifts), pl.col("lift")
    summary = episodes.group_by("tail").agg(most=lift.max(), least=lift.min(), mean=lift.mean(), count=(lift > 0).sum())
    return tails.join(summary, on="tail", how="left", maintain_order="left").drop("tail").fill_null(0).to_dict()


ENCODER = Encoder(
    doc="Frequent episodes (Heath and White 2008; Laxman et al. 2008): up to four of the last six actions, in order "
    "but not always adjacent, ending with the last. The 60 most associated with the label are kept.",
    available_at=Moment.SEARCH_END,
    features={
        "most, least, mean": "The maximum, minimum and mean log lift of the label, over the matching episodes.",
        "count": "The number of matching episodes with a positive log lift.",
    },
    fit=_fit_episodes,
    apply=_apply_episodes,
    unit=Unit.SEARCH,
)
