"""Generates the shop's items and their true relevance grades, which the log does not contain."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from satisfaction_spark.simulation import shop
from satisfaction_spark.simulation.column_sampler import ColumnSampler, if_else
from satisfaction_spark.simulation.population import SimulationConfig

ITEMS_PER_PRODUCT = 30  # Exceeds the highest click position.
_ACCESSORIES = ["spare parts", "care kit", "sticker", "miniature", "repair guide"]
_MATERIALS = ["oak", "steel", "linen", "bamboo", "ceramic", "wool", "copper", "recycled"]
_ERROR_RATE = 0.15  # The share of judgments that are wrong by one grade.


@dataclass(frozen=True)
class Catalogue:
    """`items` has `ITEMS_PER_PRODUCT` consecutive rows for each product, ordered by `product_number`."""

    items: pl.DataFrame

    @staticmethod
    def generate(config: SimulationConfig) -> "Catalogue":
        pairs = [(category, name) for category, names in shop.PRODUCTS.items() for name in names]
        products = pl.DataFrame(pairs, ["category", "product"], orient="row").with_row_index("product_number")
        item_numbers = pl.DataFrame({"item": range(1, ITEMS_PER_PRODUCT + 1)})
        items = products.join(item_numbers, how="cross", maintain_order="left_right")
        sampler = ColumnSampler(np.random.default_rng([config.seed, 0, 2]), items)
        items = items.with_columns(
            result_id=pl.format("p{}-{}", "product_number", "item"),
            style=sampler.choice(shop.STYLES),
            brand=sampler.choice(shop.BRANDS),
            material=sampler.choice(_MATERIALS),
            purpose=sampler.choice(shop.PURPOSES),
            accessory=if_else(sampler.bernoulli(0.35), sampler.choice(_ACCESSORIES)),
            is_good=sampler.bernoulli(0.3),
            score_error=sampler.normal(0.7),  # The engine's constant ranking error for the item.
        )
        return Catalogue(items)

    def get_item_values(self, value: pl.Expr, products: np.ndarray) -> np.ndarray:
        """Return `value` as a matrix with one row per product number in `products` and one column per item."""
        return self.items.select(value).to_series().to_numpy().reshape(-1, ITEMS_PER_PRODUCT).take(products, axis=0)

    def compute_grades(self, queries: pl.Series, products: np.ndarray) -> np.ndarray:
        """Grade each item: 0 for an accessory, else 1, plus 1 if `is_good`, plus 1 for a requested style or brand."""
        is_requested = np.zeros((len(queries), ITEMS_PER_PRODUCT), bool)
        for name, words in (("style", shop.STYLES), ("brand", shop.BRANDS)):
            codes = {word: code for code, word in enumerate(words)}
            query_codes = queries.str.extract(rf"\b({'|'.join(words)})\b").replace_strict(codes, default=-1).to_numpy()
            is_requested |= self.get_item_values(pl.col(name).replace_strict(codes), products) == query_codes[:, None]
        is_product = self.get_item_values(pl.col("accessory").is_null(), products)
        return np.where(is_product, 1 + self.get_item_values(pl.col("is_good"), products) + is_requested, 0)

    def build_documents(self) -> pl.DataFrame:
        title = pl.concat_str("brand", "style", "product", "accessory", separator=" ", ignore_nulls=True)
        description = pl.format("{} {} from the {} range, {}", "material", "product", "category", "purpose")
        return self.items.select("result_id", title=title, description=description)

    def build_judgments(self, config: SimulationConfig) -> pl.DataFrame:
        """Return a noisy grade of every item for its product's name, alone and with each style and brand."""
        words = pl.DataFrame({"word": ["", *shop.STYLES, *shop.BRANDS]})
        queries = self.items.gather_every(ITEMS_PER_PRODUCT).join(words, how="cross", maintain_order="left_right")
        texts = queries.select(query=pl.format("{} {}", "word", "product").str.strip_chars()).to_series()
        products = queries["product_number"].to_numpy()
        grades, rng = self.compute_grades(texts, products).ravel(), np.random.default_rng([config.seed, 0, 3])
        errors = rng.choice([-1, 0, 1], len(grades), p=[_ERROR_RATE / 2, 1 - _ERROR_RATE, _ERROR_RATE / 2])
        item_indices = (products[:, None] * ITEMS_PER_PRODUCT + np.arange(ITEMS_PER_PRODUCT)).ravel()
        result_ids = self.items["result_id"].gather(item_indices)
        item_queries = texts.gather(np.repeat(np.arange(len(texts)), ITEMS_PER_PRODUCT))
        return pl.DataFrame({"query": item_queries, "result_id": result_ids, "grade": np.clip(grades + errors, 0, 3)})
