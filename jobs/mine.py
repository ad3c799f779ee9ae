"""spark-submit jobs/mine.py takes the flags of `satisfaction mine`."""

import sys

from satisfaction_spark.cli import main

main(["mine", *sys.argv[1:]])
