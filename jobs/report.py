"""spark-submit jobs/report.py takes the flags of `satisfaction report`."""

import sys

from satisfaction_spark.cli import main

main(["report", *sys.argv[1:]])
