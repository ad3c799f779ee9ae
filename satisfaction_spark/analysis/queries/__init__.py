"""Per-query measures: behaviour, document statistics and predicted performance."""
