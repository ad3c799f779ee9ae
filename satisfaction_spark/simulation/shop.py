"""Defines the simulated home-goods shop: its products, its query vocabulary and the injected search faults."""

import polars as pl

PRODUCTS = {
    "furniture": ["sofa", "desk", "armchair", "bookcase", "dining table", "bed frame", "wardrobe", "bar stool"],
    "lighting": [
        *("floor lamp", "pendant light", "lampshade", "chandelier"),
        *("wall light", "lantern", "light bulb", "spotlight"),
    ],
    "kitchen": ["kettle", "frying pan", "toaster", "knife set", "blender", "teapot", "chopping board", "colander"],
    "textiles": ["rug", "curtains", "duvet cover", "cushion", "bath towel", "blanket", "doormat", "pillow"],
    "garden": ["planter", "parasol", "hammock", "barbecue", "watering can", "bird feeder", "deck chair", "hose"],
}
STYLES = ["white", "black", "grey", "blue", "green", "small", "large", "modern", "vintage", "cheap", "round", "rustic"]
BRANDS = ["nordvik", "casaluz", "hearthly", "oakmere", "brightwell", "lumora"]
# Product ranges have generated names, such as "kelomi". Each is rare, so an unseen term is not necessarily a typo.
SYLLABLES = [consonant + vowel for consonant in "bdklmnrstv" for vowel in "aeio"]
PURPOSES = ["for kids", "on sale", "for small spaces", "under 100", "for outdoors", "next day delivery"]
QUESTIONS = ["how to clean a {}", "what size {} do i need", "can i return a {}", "when will my {} arrive"]

# Query terms that do not occur in the catalogue, by product name.
SYNONYMS = {"sofa": "couch", "rug": "carpet", "wardrobe": "closet", "frying pan": "skillet", "curtains": "drapes"}
OWN_ENGINE, OTHER_ENGINE = "ours", "rival"
OTHER_ENGINE_LOG_ODDS = {"garden": 1.2, "kitchen": -1.2}  # The other engine's advantage, by category.

DEVICES = {"desktop": 0.45, "mobile": 0.45, "tablet": 0.1}
MARKETS = {"us": 0.35, "uk": 0.25, "de": 0.2, "fr": 0.12, "ca": 0.08}
BROWSERS = {"chrome": 0.5, "safari": 0.3, "firefox": 0.12, "edge": 0.08}

# Each fault, keyed by the conditions that mining is expected to report.
INJECTED_FAULTS = {
    ("device=mobile", "market=de"): (pl.col("device") == "mobile") & (pl.col("market") == "de"),
    ("term=sofa",): pl.col("query").str.contains(r"\bsofa\b"),
    ("browser=safari", "category=lighting"): (pl.col("browser") == "safari") & (pl.col("category") == "lighting"),
}
FAULT_LOG_ODDS = -2.6
# The fault in the last week of a log with `has_regression`.
REGRESSED_CATEGORY, REGRESSION_DAYS, REGRESSION_LOG_ODDS = "textiles", 7, -1.8
