"""Cross-user analyses of the stored tables."""
