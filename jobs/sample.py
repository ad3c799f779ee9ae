"""spark-submit jobs/sample.py takes the flags of `satisfaction sample`."""

import sys

from satisfaction_spark.cli import main

main(["sample", *sys.argv[1:]])
