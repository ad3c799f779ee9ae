"""A lease that allows one writer per output, and expires when its process terminates or stops renewing it."""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.storage.file_systems import FileSystem

_RENEWAL_INTERVAL_S = 20
_LEASE_TIMEOUT_S = 300


@contextmanager
def acquire_lease(file_system: FileSystem, directory: str, location: str) -> Iterator[None]:
    """Write a unique lease file in `directory` and then check for others, so that no atomic create is required."""
    lease_path = f"{directory}/{uuid.uuid4().hex}"

    def renew_lease() -> None:
        record = {"host": socket.gethostname(), "pid": os.getpid(), "renewed": time.time()}
        file_system.write(f"{lease_path}.new", json.dumps(record).encode())
        file_system.move(f"{lease_path}.new", f"{lease_path}.json")

    for remaining_retries in (3, 2, 1, 0):
        renew_lease()
        paths = (f"{directory}/{name}" for name in file_system.list_names(directory) if name.endswith(".json"))
        holders = (_find_live_holder(file_system, path) for path in paths if path != f"{lease_path}.json")
        if (holder := next(filter(None, holders), None)) is None:
            break
        file_system.delete(f"{lease_path}.json")
        if not remaining_retries:
            raise UserError(
                f"Another run ({holder}) is using {location}. Wait for it to finish, or choose another --out."
            )
        time.sleep(random.uniform(0.1, 0.8))  # Random backoff, because two simultaneous runs both release their leases.

    stop_event = threading.Event()

    def run_heartbeat() -> None:
        while not stop_event.wait(_RENEWAL_INTERVAL_S):
            with suppress(Exception):  # The next heartbeat retries. A persistent error also fails the job.
                renew_lease()

    heartbeat = threading.Thread(target=run_heartbeat, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        stop_event.set()
        heartbeat.join()
        with suppress(Exception):  # Must not mask the job's exception. A leftover lease expires with this process.
            file_system.delete(f"{lease_path}.json")


def _find_live_holder(file_system: FileSystem, path: str) -> str | None:
    """Describe the holder of the lease at `path`, or return None if it is absent or stale. Delete a stale lease."""
    try:
        holder = json.loads(file_system.read(path))
    except Exception:
        if file_system.exists(path):
            raise
        return None
    is_alive = time.time() - holder["renewed"] < _LEASE_TIMEOUT_S
    if is_alive and holder["host"] == socket.gethostname():
        try:
            process = psutil.Process(holder["pid"])
            is_alive = process.status() != psutil.STATUS_ZOMBIE and process.create_time() < holder["renewed"] + 2
        except psutil.NoSuchProcess:
            is_alive = False
    if not is_alive:
        file_system.delete(path)
    return f"process {holder['pid']} on {holder['host']}" if is_alive else None
