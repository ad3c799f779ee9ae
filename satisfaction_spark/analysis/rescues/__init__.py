"""Analysis of queries with few or no results, and candidate rewrites for failing queries."""
