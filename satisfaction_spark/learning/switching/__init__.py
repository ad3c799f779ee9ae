"""Training data about switching: masked sessions, session summaries, device pairs and engine comparisons."""
