"""Plots one model's held-out quality, for MLflow and for the report."""

import io
from collections.abc import Callable
from datetime import date
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from satisfaction_spark.core.documents.models import Evaluation
from satisfaction_spark.report.charts import BLUE, GREY, RED, TICK_FONT_SIZE, create_axes, set_date_ticks
from satisfaction_spark.report.formatting import MEASURE_LABELS, humanize_name


def _create_labelled_axes(x_label: str, y_label: str) -> Any:
    axes = create_axes(3.6, 3.0, left=0.7, bottom=0.48)
    axes.set_xlabel(x_label, fontsize=9)
    axes.set_ylabel(y_label, fontsize=9)
    return axes


def _plot_roc(evaluation: Evaluation) -> Any:
    axes = _create_labelled_axes("False positive rate", "True positive rate")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    labels = "model", humanize_name(next(iter(evaluation.baselines)))
    for curve, label, colour in zip(evaluation.curves.values(), labels, (BLUE, RED), strict=True):
        axes.plot([0, *curve.false_alarms], [0, *curve.recall], color=colour, label=label)
    axes.legend(fontsize=8, frameon=False, loc="lower right")
    return axes


def _plot_precision_recall(evaluation: Evaluation) -> Any:
    axes, label = _create_labelled_axes("Recall", "Precision"), humanize_name(next(iter(evaluation.baselines)))
    axes.axhline(evaluation.mean_label, color=GREY, linestyle=":", linewidth=1)
    model_curve, baseline_curve = evaluation.curves.values()
    axes.plot(model_curve.recall, model_curve.precision, color=BLUE, label="model")
    axes.plot(baseline_curve.recall, baseline_curve.precision, "o", markersize=3, color=RED, label=label)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    axes.legend(fontsize=8, frameon=False, loc="lower left")
    return axes


def _plot_calibration(evaluation: Evaluation) -> Any:
    axes, bins = _create_labelled_axes("Predicted", "Observed"), evaluation.calibration
    values = bins.label + bins.score
    limits = [0, 1] if evaluation.measure == "auc" else [min(values), max(values)]
    axes.plot(limits, limits, color=GREY, linestyle=":", linewidth=1)
    axes.plot(bins.score, bins.label, color=BLUE, marker="o", markersize=4)
    return axes


def _plot_stability(evaluation: Evaluation) -> Any:
    axes, days = _create_labelled_axes("Held-out day", MEASURE_LABELS[evaluation.measure]), evaluation.days
    dates = [date.fromisoformat(day.date) for day in days]
    axes.plot(dates, [day.value for day in days], color=BLUE, marker="o", markersize=3, label="model")
    axes.plot(dates, [day.baseline for day in days], color=RED, marker="o", markersize=3, label="best rule")
    if evaluation.measure == "auc":
        axes.set_ylim(min(0.5, axes.get_ylim()[0]), 1.01)
    set_date_ticks(axes, dates)
    axes.legend(fontsize=8, frameon=False)
    return axes


def _plot_importance(evaluation: Evaluation) -> Any:
    importances, font = list(evaluation.importances.items())[:10][::-1], FontProperties(size=TICK_FONT_SIZE)
    # A feature name can contain an attribute name with non-ASCII characters, for which the font may have no glyphs.
    labels = [name.encode("ascii", "replace").decode()[:48] for name, _ in importances]
    widths_pt = [text_to_path.get_text_width_height_descent(label, font, ismath=False)[0] for label in labels]
    left = 0.25 + max(widths_pt, default=0) / 72
    axes = create_axes(max(4.6, left + 2.0), 3.0, left, bottom=0.48)
    axes.barh(range(len(importances)), [weight for _, weight in importances], color=BLUE, height=0.7)
    axes.set_yticks(range(len(importances)), labels, parse_math=False)
    axes.set_xlabel("Share of the model's weight", fontsize=9)
    axes.grid(False, axis="y")
    return axes


def select_plots(evaluation: Evaluation) -> dict[str, Callable[[Evaluation], Any]]:
    curve_plots = {"roc": _plot_roc, "precision_recall": _plot_precision_recall} if evaluation.curves else {}
    daily_plots = {"stability": _plot_stability} if len(evaluation.days) > 1 else {}
    return {**curve_plots, "calibration": _plot_calibration, "importance": _plot_importance, **daily_plots}


def render_plots(evaluation: Evaluation) -> dict[str, bytes]:
    images = {}
    for name, plot in select_plots(evaluation).items():
        axes = plot(evaluation)
        axes.set_title("Simulated data" if evaluation.simulated else "", fontsize=8, color=GREY, loc="right")
        axes.figure.savefig(content := io.BytesIO(), format="png", dpi=160)
        images[name] = content.getvalue()
    return images
