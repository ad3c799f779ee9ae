"""spark-submit jobs/run.py takes the flags of `satisfaction run`."""

import sys

from satisfaction_spark.cli import main

main(["run", *sys.argv[1:]])
