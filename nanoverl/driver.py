"""The one process of a run that imports verl by itself: it makes the check, and then it is Ray's driver.

The import takes seconds and half a GiB, so the launcher does without, and sends this process functions to call.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from nanoverl.errors import InputError, RunError
from nanoverl.guardian import guarded

Result = TypeVar("Result")
TIDYING_SECONDS = 5
_OUTPUT, _FAILURE = "output", "failure"


@dataclass(frozen=True)
class Driver:
    """Its functions are those of a module, as they travel by name. They run one after another."""

    process: subprocess.Popen  # its guardian
    channel: socket.socket  # its standard input, both ways: a `sitecustomize` may print to its output
    scratch: Path  # a private folder, which lasts as long as the process

    def begin(self, function: Callable[..., None], *arguments: Any) -> None:
        """Does not wait for the function. If it fails, the next `call` or `has_ended` raises."""
        self._send((function, arguments, False))

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            self._send((function, arguments, True))
            with self.channel.makefile("rb") as replies:
                return pickle.load(replies)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise self._failure(self.process.wait()) from None
        except KeyboardInterrupt:
            self._interrupt()
            raise

    def end_with(self, function: Callable[..., None], *arguments: Any) -> None:
        """Does not wait either. The process, and all that it has started, ends when the function does."""
        self.begin(function, *arguments)
        self.channel.close()

    def has_ended(self) -> bool:
        """Raises if it has failed."""
        if code := self.process.poll():
            raise self._failure(code)
        return code == 0

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `_failure` says why
            self.channel.sendall(pickle.dumps(message))

    def _interrupt(self) -> None:
        """Before it is killed, the function may remove its files, and give back a rented sandbox."""
        with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
            for child in psutil.Process(self.process.pid).children():
                child.send_signal(signal.SIGINT)
            self.process.wait(TIDYING_SECONDS)

    def _failure(self, code: int) -> Exception:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # the disk may have been full
            return pickle.loads((self.scratch / _FAILURE).read_bytes())
        ending = f"was killed by signal {code - 128}" if code > 128 else f"ended with exit code {code}"
        last_words = (self.scratch / _OUTPUT).read_text(errors="replace").splitlines()[-1:] * (code == 1)
        return RunError(f"Ray's driver {ending}. {''.join(last_words)}")


@contextlib.contextmanager
def started_driver() -> Iterator[Driver]:
    """It has this process's environment and module path, as they are now."""
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryDirectory(prefix="nanoverl-") as folder, Path(folder, _OUTPUT).open("w") as output:
        command = [sys.executable, "-u", "-m", __name__, folder, *map(str, sys.path)]
        with theirs, guarded(command, stdin=theirs, stdout=output, stderr=output) as process:
            theirs.close()  # or its end would never show as the end of the replies
            yield Driver(process, ours, Path(folder))


def _serve(scratch: Path) -> int:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        while requests.peek(1):
            function, arguments, is_awaited = pickle.load(requests)
            result = function(*arguments)
            if is_awaited:
                replies.write(pickle.dumps(result))
                replies.flush()
    except Exception as error:
        # Not as a reply: the launcher may be writing, and each would wait for the other.
        (scratch / _FAILURE).write_bytes(pickle.dumps(_portable(error)))
        return 1
    return 0


def _portable(error: Exception) -> Exception:
    """One that gives the same exit code, and that the launcher can unpickle without the library that raised it."""
    if isinstance(error, InputError):
        return InputError(str(error))
    if isinstance(error, RunError | OSError):
        return RunError(str(error))
    return RuntimeError(f"in Ray's driver:\n{traceback.format_exc()}")


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    os._exit(_serve(Path(sys.argv[1])))  # unloading torch would take seconds
