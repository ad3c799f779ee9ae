"""Builds import files for search engines and relevance tools."""
