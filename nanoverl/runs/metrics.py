"""`metrics.jsonl`: one flat object for each step."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nanoverl.errors import InputError
from nanoverl.formats import json_line, read_json_lines, write_text


def read_metrics(run: Path) -> list[dict[str, Any]]:
    path = run / "metrics.jsonl"
    try:
        return [row | {"step": int(row["step"])} for row in read_json_lines(path)]
    except (LookupError, TypeError):
        raise InputError(f"{path} has a line that is not a step's metrics. Delete that line") from None


class MetricsLog:
    """Continues a run's metrics from a checkpoint. Later rows describe weights that are lost, so they go."""

    def __init__(self, run: Path, from_step: int, unstored: Iterable[dict[str, Any]] = ()):
        """`unstored` are rows that a killed run may have logged without storing. They only fill in missing steps."""
        self.path = run / "metrics.jsonl"
        by_step: dict[int, dict[str, Any]] = {}
        for row in filter(None, (*read_metrics(run), *unstored)):
            if from_step and row["step"] <= from_step:
                by_step.setdefault(row["step"], row)
        self.rows = [by_step[step] for step in sorted(by_step)]
        self._rewrite()

    def add(self, row: dict[str, Any]) -> None:
        if self.rows and self.rows[-1]["step"] == row["step"]:  # the validation that a kill had cut off
            self.rows[-1] |= row
            self._rewrite()
        else:
            self.rows.append(row)
            with self.path.open("a") as file:
                file.write(json_line(row))

    def _rewrite(self) -> None:
        write_text(self.path, "".join(map(json_line, self.rows)))
