"""spark-submit jobs/demo.py takes the flags of `satisfaction demo`."""

import sys

from satisfaction_spark.cli import main

main(["demo", *sys.argv[1:]])
