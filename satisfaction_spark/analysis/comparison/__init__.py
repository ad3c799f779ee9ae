"""Comparison of two periods or two experiment arms, with an explanation of the difference."""
