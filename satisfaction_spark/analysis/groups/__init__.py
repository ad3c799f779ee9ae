"""Mining of search groups with excess failures."""
