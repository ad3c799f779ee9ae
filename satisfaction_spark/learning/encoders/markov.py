"""Encodes action trails as log-likelihood ratios under one Markov chain per class."""

from typing import TypedDict

import numpy as np
import polars as pl
from scipy.special import expit, logit

from satisfaction_spark.learning import gamma
from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.trails import ACTION_ALPHABET, build_transitions
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.tasks.task import Task

_LETTER_COUNT = len(ACTION_ALPHABET)
_PRIOR_ROWS = 10  # Smooths each class towards the pooled counts, so a rare transition is weak evidence.
_PROBABILITY_FLOOR = 0.005
_EM_ROUNDS = 8


class MarkovState(TypedDict):
    chain: list[float]
    times: gamma.Gammas
    em_chain: list[float]


class Trails:
    """The integer `codes` of all transitions, with aggregation between transitions and the units that contain them."""

    def __init__(self, context: FeatureContext, unit: Unit, moment: Moment) -> None:
        actions = build_transitions(context, moment)
        letters, indices = list(ACTION_ALPHABET), range(_LETTER_COUNT)
        source, target = (actions[name].replace_strict(letters, indices).to_numpy() for name in ("letter", "next"))
        self.codes, self.gaps_s = source * _LETTER_COUNT + target, actions["gap_s"].to_numpy()
        self._search_rows = actions["row"].to_numpy()
        self._unit_rows = get_unit_rows(context, unit).to_numpy()
        # At `SESSION_END`, a search's trail is its actions alone. Otherwise the trail starts with the session.
        self._is_cumulative = unit == Unit.SESSION or moment < Moment.SESSION_END
        self._session_rows = context.searches["session_row"]

    def _accumulate(self, by_search: dict[str, np.ndarray], reverse: bool = False) -> pl.DataFrame:
        """Return running sums over each trail's searches, or the input values if trails are not cumulative."""
        rows = pl.DataFrame(by_search)
        running_sums = pl.all().cum_sum(reverse=reverse).over(pl.lit(self._session_rows))
        return rows.select(running_sums) if self._is_cumulative else rows

    def sum_by_unit(self, values: np.ndarray) -> np.ndarray:
        sums = self._accumulate({"sum": np.bincount(self._search_rows, values, len(self._session_rows))})
        return sums["sum"].gather(self._unit_rows).to_numpy()

    def average_by_transition(self, values: np.ndarray) -> np.ndarray:
        """Return, per transition, the mean of `values` over the units that contain it; NaN if all of those are NaN."""
        has_value = ~np.isnan(values)
        totals = {
            name: np.bincount(self._unit_rows[has_value], weights[has_value], len(self._session_rows))
            for name, weights in (("sum", values), ("count", has_value))
        }
        suffix_sums = self._accumulate(totals, reverse=True)
        return (suffix_sums["sum"] / suffix_sums["count"]).gather(self._search_rows).to_numpy()


_get_trails = memoize(Trails)


def fit_chain(codes: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each transition code's log-probability ratio of class 1 to class 0. `targets` are soft labels."""
    flat_counts = [np.bincount(codes, weights * membership, _LETTER_COUNT**2) for membership in (1 - targets, targets)]
    counts = np.reshape(flat_counts, (2, _LETTER_COUNT, -1))
    pooled_counts = counts.sum(axis=0) + 0.1
    counts += _PRIOR_ROWS * pooled_counts / pooled_counts.sum(axis=1, keepdims=True)
    # The floor stops an unobserved transition from favouring the class with fewer observations of its source state.
    probabilities = counts / counts.sum(axis=2, keepdims=True) + _PROBABILITY_FLOOR
    return np.ravel(np.log(probabilities[1] / probabilities[0]))


def _fit_chains(examples: Examples) -> MarkovState:
    trails = _get_trails(examples.context, examples.task.unit, examples.task.moment)
    labels, is_labelled = examples.y, examples.has_label
    if examples.is_graded:
        labels = (labels - np.nanmin(labels)) / max(np.nanmax(labels) - np.nanmin(labels), 1e-9)
    mean_labels = trails.average_by_transition(labels)
    targets, weights = np.nan_to_num(mean_labels), (~np.isnan(mean_labels)).astype(float)
    chain = em_chain = fit_chain(trails.codes, targets, weights)
    times = gamma.fit_gammas(trails.gaps_s, trails.codes, _LETTER_COUNT**2, targets, weights, pooled=True)
    is_unlabelled = examples.is_visible() & ~is_labelled
    if is_labelled.any() and is_unlabelled.any():
        # Cap the total unlabelled weight at the labelled weight, or EM converges to two arbitrary clusters.
        unlabelled_weight = min(1.0, is_labelled.sum() / is_unlabelled.sum())
        prior = logit(np.clip(labels[is_labelled].mean(), 0.01, 0.99))
        for _ in range(_EM_ROUNDS):
            posterior = expit(prior + trails.sum_by_unit(em_chain[trails.codes]))
            soft_labels = trails.average_by_transition(np.where(is_unlabelled, posterior, np.nan))
            em_weights = np.where(weights > 0, 1, unlabelled_weight * ~np.isnan(soft_labels))
            em_targets = np.where(weights > 0, targets, np.nan_to_num(soft_labels))
            em_chain = fit_chain(trails.codes, em_targets, em_weights)
    return {"chain": chain.tolist(), "times": times, "em_chain": em_chain.tolist()}


def _apply_chains(state: MarkovState, context: FeatureContext, task: Task) -> Columns:
    trails = _get_trails(context, task.unit, task.moment)
    time_ratios = gamma.compute_log_ratios(state["times"], trails.gaps_s, trails.codes)
    return {
        "actions": trails.sum_by_unit(np.array(state["chain"])[trails.codes]),
        "times": trails.sum_by_unit(np.nan_to_num(time_ratios)),
        "semi_supervised": trails.sum_by_unit(np.array(state["em_chain"])[trails.codes]),
    }


ENCODER = Encoder(
    doc="Log-likelihood ratios of the action trail, under one Markov chain for each label.",
    available_at=Moment.SEARCH_END,
    features={
        "actions": "From the order of actions (Hassan et al. 2010).",
        "times": "From the time of each transition, with a gamma distribution for each (Hassan et al. 2010).",
        "semi_supervised": "From the order, with the chains refitted by EM over unlabelled trails too (Hassan 2012).",
    },
    fit=_fit_chains,
    apply=_apply_chains,
)
