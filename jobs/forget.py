"""spark-submit jobs/forget.py takes the flags of `satisfaction forget`."""

import sys

from satisfaction_spark.cli import main

main(["forget", *sys.argv[1:]])
