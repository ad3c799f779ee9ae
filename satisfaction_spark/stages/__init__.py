"""One module per command, which reads from `--out`, transforms and publishes, and the job context that they share."""
