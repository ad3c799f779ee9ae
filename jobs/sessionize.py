"""spark-submit jobs/sessionize.py takes the flags of `satisfaction sessionize`."""

import sys

from satisfaction_spark.cli import main

main(["sessionize", *sys.argv[1:]])
