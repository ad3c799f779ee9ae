"""Feature declarations and extraction for clicks, searches, sessions and users."""
