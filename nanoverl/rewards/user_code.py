"""Find a user's reward function, and call it so that it can't hang the run."""

import asyncio
import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any

from nanoverl.errors import InputError
from nanoverl.grading.workers import WorkerPool, WorkerTimeout

COPIES = "NANOVERL_REWARD_COPIES"  # for a node that lacks a reward file: JSON, from its folder to a copy of that
WORKERS_PER_TERM = 8  # started only as calls overlap; a term that waits on a service wants more than one a core


def load_function(reference: str) -> Callable:
    """The function that `module:function` or `file.py:function` names."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"{reference!r} must have the form module:function or file.py:function")
    path = Path(source).expanduser().resolve() if source.endswith(".py") else None
    if path and not path.is_file() and (copy := json.loads(os.environ.get(COPIES, "{}")).get(str(path.parent))):
        path = Path(copy, path.name)
    if path and not path.is_file():
        raise InputError(f"the reward file {path} does not exist")
    try:
        module = _load_file(path, path.stat().st_mtime_ns) if path else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {source} failed: {type(error).__name__}: {error}") from error
    function = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{source} has no function {name!r}. It defines: {', '.join(own) or 'nothing'}")
    return function


@functools.cache
def _load_file(path: Path, modified: int) -> ModuleType:
    name = "nanoverl_user_" + hashlib.sha256(f"{path}{modified}".encode()).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the files beside it
    spec.loader.exec_module(module)
    return module


def call(function: Callable, arguments: tuple, options: dict[str, Any]) -> Any:
    result = function(*arguments, **options)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def in_workers(reference: str, seconds: float) -> Callable[[tuple, dict[str, Any]], Any]:
    """Call a named function in processes of its own, which are killed at the deadline."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):  # the working directory may change before a worker starts
        reference = f"{Path(source).expanduser().resolve()}:{name}"
    return functools.partial(WorkerPool(_caller, reference, size=WORKERS_PER_TERM).call, seconds=seconds)


def _caller(reference: str) -> Callable:
    return functools.partial(call, load_function(reference))


def in_thread(function: Callable, seconds: float) -> Callable[[tuple, dict[str, Any]], Any]:
    """Call a function object, which another process could not find. At the deadline its thread is abandoned."""

    def run(arguments: tuple, options: dict[str, Any]) -> Any:
        outcome: Future = Future()

        def work() -> None:
            try:
                outcome.set_result(call(function, arguments, options))
            except BaseException as error:
                outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(seconds)
        if not outcome.done():
            raise WorkerTimeout
        return outcome.result()

    return run
