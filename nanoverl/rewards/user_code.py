"""Find a user's reward function, and call it so that it can't hang the run."""

import asyncio
import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import math
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any

from nanoverl.errors import InputError, did_you_mean
from nanoverl.grading.workers import WorkerError, WorkerPool, WorkerTimeout

COPIES = "NANOVERL_REWARD_COPIES"  # for a node that lacks a reward file: JSON, from its folder to a copy of that
DEADLINE_SECONDS = 30.0
PICKLED = ".pkl"  # ends the file of a function object, which the Python API writes for other processes
WORKERS_PER_TERM = 8  # started only as calls queue up; a term that waits on a service wants more than one a core


def load_function(reference: str) -> Callable:
    """The function that `module:function` or `file.py:function` names."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"{reference!r} must have the form module:function or file.py:function")
    path = Path(source).expanduser().resolve() if source.endswith((".py", PICKLED)) else None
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
    if path.suffix == PICKLED:
        with path.open("rb") as file:
            sys.path.extend(folder for folder in pickle.load(file) if folder not in sys.path)  # for what it imports
            holder = ModuleType(name)
            vars(holder).update(pickle.load(file))
        return holder
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the files beside it
    spec.loader.exec_module(module)
    return module


def source_digest(fn: Any, function: Callable) -> str | None:
    """Of the file that holds it."""
    named = Path(str(fn).rpartition(":")[0]).expanduser()
    if named.suffix == PICKLED:
        return named.stem.rpartition("-")[2]
    file = Path(getattr(inspect.getmodule(function), "__file__", None) or "")
    import xxhash  # here, as grading programs must work where only the sandbox's own packages are installed

    return xxhash.xxh3_64_hexdigest(file.read_bytes()) if file.is_file() else None


def find(fn: str | Callable, deadline: float) -> tuple[Callable, Callable[[tuple, dict[str, Any]], Any]]:
    """The function, and what calls it within the deadline."""
    if not isinstance(fn, str):
        return fn, in_thread(fn, deadline)
    function = load_function(fn)
    return function, in_thread(function, deadline) if fn.startswith("__main__:") else in_workers(fn, deadline)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def take_deadline(options: dict[str, Any]) -> float:
    if not is_number(deadline := options.pop("deadline", DEADLINE_SECONDS)) or deadline <= 0:
        raise InputError(f"its deadline must be a number of seconds above 0, not {deadline!r}")
    return deadline


def check_options(options: dict[str, Any], parameters: Sequence[inspect.Parameter], more: list[str], form: str) -> None:
    """`more` are the names that the caller has taken out already. `form` says what such a function looks like."""
    known = {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    for key, value in options.items():
        if key not in known:
            if not any(each.kind == each.VAR_KEYWORD for each in parameters):
                names = [*more, *known]
                raise InputError(f"it has no option {key!r}.{did_you_mean(key, names)} It takes: {', '.join(names)}")
        elif isinstance(known[key].default, bool) and not isinstance(value, bool):
            raise InputError(f"its option {key} must be true or false, not {value!r}")
        elif is_number(known[key].default) and isinstance(value, str):
            raise InputError(f"its option {key} must be a number, not {value!r}")
    if needed := [key for key, each in known.items() if each.default is each.empty and key not in options]:
        raise InputError(f"its function needs {', '.join(needed)}. {form}")


def describe_failure(error: Exception, deadline: float) -> str:
    if isinstance(error, WorkerTimeout):
        return f"it did not return within its deadline of {deadline:g} s"
    return str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"


def call(function: Callable, arguments: tuple, options: dict[str, Any]) -> Any:
    result = function(*arguments, **options)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def in_workers(reference: str, seconds: float) -> Callable[[tuple, dict[str, Any]], Any]:
    """Call a named function in processes of its own, which are killed at the deadline."""
    source, _, name = reference.rpartition(":")
    if source.endswith((".py", PICKLED)):  # the working directory may change before a worker starts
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
