"""A simulator of search logs in which the true satisfaction of each search is known."""
