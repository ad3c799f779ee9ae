"""Renders the HTML report and the model plots that are logged to MLflow."""
