"""spark-submit jobs/train.py takes the flags of `satisfaction train`."""

import sys

from satisfaction_spark.cli import main

main(["train", *sys.argv[1:]])
