"""The per-user pass, which builds searches, sessions and clicks from events."""
