"""Samples each search's result list after its clicks, so that the two are consistent.

The set of results on the first page depends only on the query, so it does not leak the search's outcome.
Only their order is fitted to the clicks: a useful click is more likely to be on a relevant result.
"""

import numpy as np
import polars as pl

from satisfaction_spark.simulation.catalogue import ITEMS_PER_PRODUCT, Catalogue

_PAGE_SIZE = 10
_MISRANKED_PRODUCT = "sofa"  # The engine ranks this product's accessories first.
# Sampling weights by grade: row 0 for a click that is not useful, row 1 for a useful click.
_GRADE_WEIGHTS = np.array([[1.0, 0.8, 0.6, 0.5], [0.03, 0.3, 1.0, 2.5]])
_SWAP_DISTANCE = 4.0  # The typical distance, in positions, between a clicked result and its original rank.

action, search = pl.col("action"), pl.col("search")


def add_result_ids(
    rng: np.random.Generator, events: pl.DataFrame, searches: pl.DataFrame, catalogue: Catalogue, has_faults: bool
) -> pl.DataFrame:
    """Return `events` in order, with `result_ids` on first pages and `result_id` on clicks and conversions."""
    products = searches["product_number"].to_numpy()
    grades = catalogue.compute_grades(searches["meant"], products)
    is_misranked = catalogue.get_item_values(pl.col("product") == _MISRANKED_PRODUCT, products) & has_faults
    scores = grades * np.where(is_misranked, -0.5, 1.0) + catalogue.get_item_values(pl.col("score_error"), products)
    order = np.argsort(-scores - rng.normal(0, 0.6, scores.shape), axis=1)

    search_starts = searches.select("need_id", time_s="search_s").with_row_index("search").sort("time_s")
    rows = events.with_row_index("row").sort("time_s", maintain_order=True)
    rows = rows.join_asof(search_starts, on="time_s", by="need_id", check_sortedness=False)
    clicks = rows.filter(action == "click").with_columns(click_order=pl.int_range(pl.len()).over("search"))
    is_fixed = np.zeros(order.shape, bool)
    for click_batch in clicks.partition_by("click_order"):
        _swap_clicked_results(rng, click_batch, order, grades, is_fixed)

    ids = catalogue.items["result_id"].gather((products[:, None] * ITEMS_PER_PRODUCT + order).ravel())
    pages = ids.reshape((len(searches), ITEMS_PER_PRODUCT)).arr.to_list().list.head(_PAGE_SIZE)
    click_index = pl.when(action == "click").then(search * ITEMS_PER_PRODUCT + pl.col("position") - 1)
    page_index = pl.when((action == "query") & (pl.col("page") == 1) & (pl.col("result_count") > 0)).then(search)
    rows = rows.with_columns(result_id=pl.lit(ids).gather(click_index), result_ids=pl.lit(pages).gather(page_index))
    converted_id = pl.when(action == "convert").then(pl.col("result_id").forward_fill().over("search"))
    return rows.with_columns(result_id=pl.coalesce("result_id", converted_id)).sort("row").drop("row", "search")


def _swap_clicked_results(
    rng: np.random.Generator, clicks: pl.DataFrame, order: np.ndarray, grades: np.ndarray, is_fixed: np.ndarray
) -> None:
    """Swap a sampled result into each click's position, within or beyond the first page. One click per search."""
    row, index = clicks["search"].to_numpy(), clicks["position"].to_numpy() - 1
    indices, is_useful = np.arange(ITEMS_PER_PRODUCT), clicks["is_useful"].cast(pl.Int8).to_numpy()
    weights = _GRADE_WEIGHTS[is_useful[:, None], np.take_along_axis(grades[row], order[row], 1)]
    is_candidate = ~is_fixed[row] & ((indices < _PAGE_SIZE) == (index < _PAGE_SIZE)[:, None])
    log_weights = np.log(weights) - np.abs(indices - index[:, None]) / _SWAP_DISTANCE
    swap_index = np.where(is_candidate, log_weights + rng.gumbel(size=weights.shape), -np.inf).argmax(axis=1)
    order[row, index], order[row, swap_index] = order[row, swap_index], order[row, index]
    is_fixed[row, index] = True
