"""spark-submit jobs/simulate.py takes the flags of `satisfaction simulate`."""

import sys

from satisfaction_spark.cli import main

main(["simulate", *sys.argv[1:]])
