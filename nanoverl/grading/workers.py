"""Call a function in worker processes that are killed and replaced at a deadline.

A thread can't be stopped, and `multiprocessing` would import the caller's main script again in every worker, so
workers are plain subprocesses. The kernel enforces the deadline through a timer whose signal ends the worker: that
works inside C code, and also once the parent is gone.
"""

import atexit
import contextlib
import os
import pickle
import queue
import resource
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

START_SECONDS = 300.0  # imports from a cold network disk can be this slow
# A worker costs up to a second and 40 MiB or more, so a call first waits this long for a busy one.
PATIENT_SECONDS = 0.1
WARMING_SECONDS = 2.0  # and this long for a pool's first call, whose imports say nothing of how long the others take
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from nanoverl.grading.workers import serve; serve()"


class WorkerTimeout(Exception):
    """The call passed its deadline."""


class WorkerError(Exception):
    """The call raised, or its worker died."""


class WorkerPool:
    """Up to `size` workers, started as calls queue up. Each runs `build(*build_args)` once and serves its result.

    Safe in any thread. Time spent waiting for a worker, or for one to start, does not count against a deadline.
    """

    def __init__(
        self,
        build: Callable[..., Callable],
        *build_args: Any,
        size: int,
        memory_mib: int | None = None,
        environment: dict[str, str] | None = None,
    ):
        self._environment = environment
        self._setup = (build, build_args, memory_mib)
        self._size = size
        self._forget_workers()

    def _forget_workers(self) -> None:
        self._slots = threading.Semaphore(self._size)
        self._idle: queue.LifoQueue[subprocess.Popen] = queue.LifoQueue()
        self._uncalled, self._warm = threading.Lock(), threading.Event()
        self._owner = os.getpid()  # last, or another thread could take one of the parent's workers meanwhile

    def call(self, *args: Any, seconds: float, cpu_seconds: float = 0.0) -> Any:
        """Run the function, for at most `seconds` on the clock and, unless it is 0, `cpu_seconds` of processor time."""
        if self._owner != os.getpid():  # after a fork, the pipes are the parent's
            self._forget_workers()
        if self._uncalled.acquire(blocking=False):
            try:
                return self._call((args, seconds, cpu_seconds), patience=0)
            finally:
                self._warm.set()
        self._warm.wait(WARMING_SECONDS)
        self._warm.set()  # a first call that hangs is waited for only once
        return self._call((args, seconds, cpu_seconds), PATIENT_SECONDS)

    def _call(self, request: tuple[tuple, float, float], patience: float) -> Any:
        until = time.monotonic() + patience
        with self._slots:
            worker = self._take(max(until - time.monotonic(), 0))
            try:
                succeeded, value = _exchange(worker, request, request[1] + 1)
            except BaseException:
                _stop(worker)
                raise
            self._idle.put(worker)
        if not succeeded:
            raise WorkerError(value)
        return value

    def close(self) -> None:
        """End the idle workers. The pool stays usable."""
        while self._owner == os.getpid() and self._idle.queue:
            _stop(self._idle.get_nowait())

    __del__ = close

    def _take(self, patience: float) -> subprocess.Popen:
        with contextlib.suppress(queue.Empty):
            while (worker := self._idle.get(timeout=patience)).poll() is not None:
                _stop(worker)
            return worker
        # Its own session keeps the terminal's Ctrl-C away, and lets its children be ended with it.
        command = [sys.executable, "-c", _BOOT, *map(str, sys.path)]
        environment = os.environ | self._environment if self._environment else None
        worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, env=environment
        )
        _running[worker] = os.getpid()
        try:
            succeeded, fault = _exchange(worker, self._setup, START_SECONDS)
        except (WorkerTimeout, WorkerError) as error:
            succeeded, fault = False, str(error)
        if not succeeded:
            _stop(worker)
            raise WorkerError(f"a worker could not start: {fault}")
        return worker


_running: dict[subprocess.Popen, int] = {}  # each live worker, with the id of the process that started it


def _exchange(worker: subprocess.Popen, request: Any, seconds: float) -> tuple[bool, Any]:
    assert worker.stdin and worker.stdout
    try:
        worker.stdin.write(pickle.dumps(request))
        worker.stdin.flush()
        reply = select.poll()
        reply.register(worker.stdout, select.POLLIN)
        if not reply.poll(seconds * 1000):
            raise WorkerTimeout("no result by the deadline")
        return pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        code = _stop(worker)
        if code in (-signal.SIGALRM, -signal.SIGPROF):
            raise WorkerTimeout("no result by the deadline") from None
        raise WorkerError(f"its process ended with exit code {code}") from None


def _stop(worker: subprocess.Popen) -> int:
    if worker.returncode is None:  # until it is reaped, its id can't pass to another process
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)
    for pipe in filter(None, (worker.stdin, worker.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
    _running.pop(worker, None)
    return worker.wait()


@atexit.register
def stop_workers() -> None:
    """Those of all pools. A pool starts others when it is called again."""
    for worker, owner in list(_running.items()):
        if owner == os.getpid():
            _stop(worker)


def serve() -> None:
    """A worker's main loop. It ends when the parent closes the pipe or dies."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a print in the function must not land among the replies
    signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def reply(succeeded: bool, value: Any) -> None:
        try:
            message = pickle.dumps((succeeded, value))
        except Exception:  # each type refuses in its own way
            message = pickle.dumps((False, f"it returned a {type(value).__name__}, not a plain value such as a bool"))
        replies.write(message)
        replies.flush()

    try:
        build, build_args, memory_mib = pickle.load(requests)
        function = build(*build_args)
        if memory_mib:
            resource.setrlimit(resource.RLIMIT_DATA, (memory_mib << 20, memory_mib << 20))
    except Exception as error:
        return reply(False, f"{type(error).__name__}: {error}")
    reply(True, None)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            args, seconds, cpu_seconds = pickle.load(requests)
            _set_timers(seconds, cpu_seconds)
            try:
                result = True, function(*args)
            except Exception as error:
                result = False, f"{type(error).__name__}: {error}"
            _set_timers(0, 0)
            reply(*result)


def _set_timers(seconds: float, cpu_seconds: float) -> None:
    for alarm in (signal.SIGALRM, signal.SIGPROF):
        signal.signal(alarm, signal.SIG_DFL)  # the last call may have left a handler
    signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
