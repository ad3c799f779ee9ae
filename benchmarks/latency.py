"""Times the scoring of one live session, in process and through `mlflow models serve` on loopback.

python benchmarks/latency.py OUT [--tasks a,b] [--sessions 500]

OUT is the output of `satisfaction demo`, so the sessions are simulated. Each request holds one session's events.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
import mlflow
import numpy as np
import polars as pl
import requests

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.servers import find_free_port, run_process

WARM_UP_REQUESTS = 20


def sample_sessions(output: Path, count: int) -> list:
    sessions = pl.read_parquet(output / "sessions/**/*.parquet").sort("session_id")
    sessions = sessions.sample(count + WARM_UP_REQUESTS, seed=0)
    events = pl.read_parquet(output / "events/**/*.parquet", hive_partitioning=False)
    return [
        events.filter(pl.col("timestamp").is_between(start, end), user_id=user).to_pandas()
        for user, start, end in sessions.select("user_id", "start", "end").rows()
    ]


def print_latency(task: str, mode: str, score, inputs: list) -> None:
    latencies_ms = []
    for request in inputs:
        started = time.perf_counter()
        score(request)
        latencies_ms.append(1000 * (time.perf_counter() - started))
    median, p99 = np.percentile(latencies_ms[WARM_UP_REQUESTS:], [50, 99])
    print(f"{task:20} {mode:11} median {median:6.1f} ms   99th percentile {p99:6.1f} ms", flush=True)


def print_http_latency(task: str, sessions: list, log_path: Path) -> None:
    port, client = find_free_port(), requests.Session()
    records = (session.to_json(orient="records", date_format="iso", date_unit="us") for session in sessions)
    bodies = [{"dataframe_records": json.loads(text)} for text in records]
    command = ["mlflow", "models", "serve", "-m", f"models:/{task}@champion", "--env-manager", "local"]
    with run_process([*command, "--host", "127.0.0.1", "--port", port], log_path, port):
        url = f"http://127.0.0.1:{port}/invocations"
        print_latency(task, "over HTTP", lambda body: client.post(url, json=body).raise_for_status(), bodies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--tasks", help="Default: every registered model.")
    parser.add_argument("--sessions", type=int, default=500)
    arguments = parser.parse_args()
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{arguments.out}/mlflow.db"
    sessions = sample_sessions(arguments.out, arguments.sessions)
    median_events = np.median(list(map(len, sessions)))
    print(f"{arguments.sessions} simulated sessions, with a median of {median_events:.0f} events")
    tasks = (
        arguments.tasks.split(",") if arguments.tasks else [model.name for model in mlflow.search_registered_models()]
    )
    for task in tasks:
        print_latency(task, "in process", mlflow.pyfunc.load_model(f"models:/{task}@champion").predict, sessions)
        print_http_latency(task, sessions, arguments.out / "serving.log")


if __name__ == "__main__":
    main()
