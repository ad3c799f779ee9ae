"""spark-submit jobs/metrics.py takes the flags of `satisfaction metrics`."""

import sys

from satisfaction_spark.cli import main

main(["metrics", *sys.argv[1:]])
