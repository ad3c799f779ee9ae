"""The Spark session, Arrow conversion and Spark errors."""
