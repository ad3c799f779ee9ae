"""Descriptive statistics of switching between engines and devices."""
