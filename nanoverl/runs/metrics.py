"""`metrics.jsonl`: one flat object for each step."""

import json
from pathlib import Path
from typing import Any

from nanoverl.formats import json_line, write_text


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """The whole rows. A last line without its end is being written, or was cut off by a kill."""
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class MetricsLog:
    """Continues a run's metrics from a checkpoint. Later rows describe weights that are lost, so they go."""

    def __init__(self, run: Path, from_step: int):
        self.path = run / "metrics.jsonl"
        self.rows = [row for row in read_metrics(run) if from_step and row["step"] <= from_step]
        self._rewrite()

    def add(self, row: dict[str, Any]) -> None:
        if self.rows and self.rows[-1]["step"] == row["step"]:  # a resumed run starts by validating its checkpoint
            self.rows[-1] |= row
            self._rewrite()
        else:
            self.rows.append(row)
            with self.path.open("a") as file:
                file.write(json_line(row))

    def _rewrite(self) -> None:
        write_text(self.path, "".join(map(json_line, self.rows)))
