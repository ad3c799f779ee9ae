"""Names and descriptions of the session measures that are compared across devices."""

NDCG_DEPTH = 10
PERFORMANCE_MEASURES = {
    "valid_click_share": "The share of clicks on relevant results.",
    "effective_s": "Time spent on searches that had a relevant click.",
    "satisfaction": "The session's rating or, without ratings, the share of its searches that did not fail.",
    "ndcg": f"The mean nDCG@{NDCG_DEPTH} of its searches.",
}
BEHAVIOUR_MEASURES = {
    "searches": "Searches.",
    "distinct_share": "The share of them with a new text.",
    "clicks": "Clicks.",
    "deepest_position": "The deepest click.",
    "duration_s": "Its length.",
    "moves": "Cursor or touch moves.",
    "scroll_px": "The distance scrolled.",
}
