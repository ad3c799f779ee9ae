"""spark-submit jobs/score.py takes the flags of `satisfaction score`."""

import sys

from satisfaction_spark.cli import main

main(["score", *sys.argv[1:]])
