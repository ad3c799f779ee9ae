"""Renders time series as SVG charts. Text from the log is never drawn: it appears only in the HTML, escaped."""

import base64
import io
from datetime import date, timedelta
from typing import Any

import polars as pl
from matplotlib import rc_context, ticker
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure

BLUE, RED, GREY = "#2563a8", "#c2412d", "#8a919c"
TICK_FONT_SIZE = 8


def create_axes(width: float = 3.6, height: float = 2.2, left: float = 0.55, bottom: float = 0.3) -> Any:
    """Return axes with fixed margins, because a layout engine doubles the rendering time. Sizes are in inches."""
    margins = {"left": left / width, "bottom": bottom / height, "right": 1 - 0.3 / width, "top": 1 - 0.2 / height}
    axes = Figure(figsize=(width, height)).subplots(gridspec_kw=margins)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=TICK_FONT_SIZE, color=GREY)
    axes.grid(axis="y", color="#e6e8eb")
    axes.set_axisbelow(True)
    return axes


def encode_svg(axes: Any) -> str:
    """Return the chart as a `data:` URI, so that the page needs no other file."""
    empty_metadata = dict.fromkeys(["Date", "Creator", "Type", "Format"])
    with rc_context({"svg.hashsalt": "satisfaction"}):  # Element ids are otherwise random.
        axes.figure.savefig(content := io.BytesIO(), format="svg", metadata=empty_metadata)
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def render_trend(daily_rows: pl.DataFrame, reference: float | None = None) -> str:
    """Plot the rate `estimate` by `date`, with a band if there are `ci_low` and `ci_high`, and return a data URI."""
    axes, dates = create_axes(), daily_rows["date"].to_list()
    colour = BLUE if reference is None else RED
    marker_size = 2 if len(daily_rows) > 7 else 4
    axes.plot(dates, daily_rows["estimate"].to_numpy(), color=colour, linewidth=1.6, marker="o", markersize=marker_size)
    if "ci_low" in daily_rows:
        ci_low, ci_high = daily_rows["ci_low"].to_numpy(), daily_rows["ci_high"].to_numpy()
        axes.fill_between(dates, ci_low, ci_high, color=colour, alpha=0.15, linewidth=0)
    if reference is not None:
        axes.axhline(reference, color=GREY, linestyle="--", linewidth=1)
    axes.set_ylim(0, min(axes.get_ylim()[1] * 1.15, 1.02))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    set_date_ticks(axes, dates)
    return encode_svg(axes)


def set_date_ticks(axes: Any, dates: list[date]) -> None:
    span_days = (dates[-1] - dates[0]).days
    offsets = range(0, span_days + 1, max(1, -(-span_days // 4)))
    axes.set_xticks([dates[0] + timedelta(days=offset) for offset in offsets])
    axes.xaxis.set_major_formatter(DateFormatter("%d %b" if span_days < 300 else "%b %Y"))
