"""Reports the time, peak memory and shuffle size of each stage of `run`."""

import json
from pathlib import Path

from timing import create_parser, get_or_create_log, measure_size_gb, remove_directory, time_cli


def sum_shuffle_bytes(event_log: Path, start_s: float, end_s: float) -> float:
    """Return the shuffle bytes written by the Spark stages that completed in (`start_s`, `end_s`]."""
    with event_log.open() as lines:
        prefix = '{"Event":"SparkListenerStageCompleted'
        stages = [json.loads(line)["Stage Info"] for line in lines if line.startswith(prefix)]
    return sum(
        float(metric["Value"])
        for stage in stages
        if start_s < stage["Completion Time"] / 1000 <= end_s
        for metric in stage["Accumulables"]
        if metric["Name"] == "internal.metrics.shuffle.write.bytesWritten"
    )


def main(directory: Path, event_count: int, seed: int) -> None:
    log = get_or_create_log(directory, event_count, seed)
    output, event_logs = remove_directory(directory / "out-stages"), remove_directory(directory / "spark-events")
    event_logs.mkdir()
    options = {"enabled": "true", "dir": event_logs, "compress": "false", "rolling.enabled": "false"}
    spark_conf = {f"spark.eventLog.{key}": value for key, value in options.items()}
    cost = time_cli(output, "run", "--input", log, spark_conf=spark_conf)
    print(f"{event_count:,} generated events. Each stage includes the time since the previous stage completed.")
    for step in cost.steps:
        shuffle_gb = sum_shuffle_bytes(next(event_logs.glob("local*")), step.previous_end_s, step.end_s) / 2**30
        print(f"{step.title:26}{step.end_s - step.previous_end_s:6.0f} s   {step.memory}, {shuffle_gb:.2f} GB shuffled")
    print(f"In all {cost.seconds:.0f} s, from {measure_size_gb(log):.1f} GB to {measure_size_gb(output):.1f} GB")


if __name__ == "__main__":
    main(**vars(create_parser(__doc__, 200_000_000).parse_args()))
