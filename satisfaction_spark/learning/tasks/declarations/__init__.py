"""Each module here declares a `TASK`, and its file name is the name that `--tasks` takes."""
