"""spark-submit jobs/switching.py takes the flags of `satisfaction switching`."""

import sys

from satisfaction_spark.cli import main

main(["switching", *sys.argv[1:]])
