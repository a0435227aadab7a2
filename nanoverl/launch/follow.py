"""Follow a file that another process is writing."""

from pathlib import Path


class Follower:
    """The file need not exist yet."""

    def __init__(self, path: Path, *, from_start: bool = False):
        self.path = path
        self.position = path.stat().st_size if path.exists() and not from_start else 0

    def new_lines(self) -> list[str]:
        """The whole lines that were added since the last call."""
        try:
            with self.path.open("rb") as file:  # anew each time: on NFS, that shows another machine's writes
                file.seek(self.position)
                lines = file.read().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        self.position += sum(len(line) + 1 for line in lines)
        return [line.decode(errors="replace") for line in lines]
