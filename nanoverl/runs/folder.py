"""A run's `run.json`, its lock, and the request that it stop."""

import contextlib
import fcntl
import json
import os
import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from nanoverl.errors import InputError
from nanoverl.formats import write_json

FORMAT = 1
SERVER_WEIGHTS = "server_weights"  # the folder from which remote servers load the current step
STOP = "STOP"  # a file of this name asks the trainer to finish its step, save and exit
_PACKAGES = ("nanoverl", "verl", "torch", "ray", "transformers", "vllm", "math-verify")


def read_run(run: Path) -> dict[str, Any]:
    """The contents of `run.json`, or nothing for a folder that has none."""
    path = run / "run.json"
    try:
        record = json.loads(path.read_text()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Remove it to go on from the checkpoints") from None
    if record.get("format", FORMAT) > FORMAT:
        raise InputError(f"{run} has format {record['format']}, from a newer nanoverl. Upgrade to open it")
    return record


def write_run(run: Path, status: str, **fields: Any) -> None:
    """`status` is running, finished, failed or interrupted. Fields from earlier writes stay."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    current = {"format": FORMAT, "status": status, "error": None, "updated": now, "versions": versions}
    write_json(run / "run.json", {"started": now} | read_run(run) | current | fields)


@contextlib.contextmanager
def locked(run: Path, option: str = "trainer.default_local_dir") -> Iterator[None]:
    """Keep a second run out of the folder. The kernel frees the lock however this process ends."""
    try:
        run.mkdir(parents=True, exist_ok=True)
        lock = (run / ".lock").open("w")
    except OSError as error:
        raise InputError(f"can't write to the run folder {run}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is using {run}. Choose another {option}") from None
        except OSError:
            pass  # some cluster file systems have no locks
        yield


def stop_requested(run: Path) -> bool:
    return STOP in os.listdir(run)  # unlike a look-up by name, a listing is not answered from NFS's cache
