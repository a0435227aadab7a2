"""`rollouts/`: a compressed sample of each step's and each validation's scored responses."""

import gzip
import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nanoverl.formats import atomic_path, json_line
from nanoverl.rewards.summary import Scored, positions_by_group


def save_rollouts(
    run: Path, split: str, step: int, rows: Sequence[Scored], advantages: Sequence[float], characters: int
) -> None:
    """Keep whole groups, drawn at random, until they have used up `characters`."""
    groups = sorted(positions_by_group(rows), key=lambda group: rows[group[0]].rollout.prompt)
    random.Random(step).shuffle(groups)
    lines = []
    for number, group in enumerate(groups):
        if characters <= 0:
            break
        for position in group:
            row = {"step": step, "group": number, **vars(rows[position].rollout), **vars(rows[position].score)}
            row["advantage"] = advantages[position] if advantages else None
            if position != group[0]:  # these can take megabytes
                del row["tests"], row["extra"]
            lines.append(json_line(row))
            characters -= len(lines[-1])
    if lines:
        with atomic_path(run / "rollouts" / f"{split}-{step:06d}.jsonl.gz") as scratch:
            scratch.write_bytes(gzip.compress("".join(lines).encode(), compresslevel=6, mtime=0))


def read_rollouts(run: Path, split: str = "train") -> Iterator[dict[str, Any]]:
    for path in sorted((run / "rollouts").glob(f"{split}-*.jsonl.gz")):
        row: dict[str, Any] = {}
        with gzip.open(path, "rt") as file:
            for line in file:
                row = row | json.loads(line)  # what a group shares is on its first line alone
                yield row


def drop_rollouts_after(run: Path, step: int) -> None:
    """Those of steps that a resumed run will take again."""
    for path in (run / "rollouts").glob("*-[0-9]*.jsonl.gz"):
        if int(path.name.split(".")[0].rpartition("-")[2]) > step:
            path.unlink()
