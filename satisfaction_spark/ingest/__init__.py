"""Reads files and tables into typed events, and records the reason for each rejected row."""
