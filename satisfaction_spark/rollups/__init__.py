"""Aggregates of the searches across users, by date."""
