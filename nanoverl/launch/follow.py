"""Follow a file that another process is writing."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from nanoverl.errors import RunError

POLL_SECONDS = 0.2


@contextlib.contextmanager
def following(path: Path, on_line: Callable[[str], None]) -> Iterator[None]:
    """Pass each line that is added during the block to `on_line`, in a thread. The file need not exist yet."""
    done, errors = threading.Event(), []
    position = path.stat().st_size if path.exists() else 0

    def follow() -> None:
        nonlocal position
        last_round = False
        while not last_round:
            last_round = done.wait(POLL_SECONDS)
            try:
                # Opened anew each time: on NFS, that is what makes another machine's writes visible.
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    file.seek(position)
                    while (line := file.readline()).endswith(b"\n"):
                        position += len(line)
                        on_line(line[:-1].decode(errors="replace"))
            except Exception as error:
                errors.append(error)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if errors:
        raise RunError(f"could not record all of {path.name}: {errors[0]!r}") from errors[0]
