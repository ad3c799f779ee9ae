"""Prediction tasks: the label, unit, prediction moment, feature families and baselines of each."""
