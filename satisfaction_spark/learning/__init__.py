"""Feature extraction, training, evaluation and scoring, shared by all tasks."""
