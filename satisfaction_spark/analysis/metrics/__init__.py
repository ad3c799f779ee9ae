"""Search quality metrics."""
