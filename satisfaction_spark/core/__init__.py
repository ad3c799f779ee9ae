"""Settings, schemas, result types, statistics, text, privacy and errors. Imports neither Spark nor MLflow."""
