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
    """Keep whole groups, drawn at random, until their prompts and responses have used up `characters`."""
    groups = sorted(positions_by_group(rows), key=lambda group: rows[group[0]].rollout.prompt)
    random.Random(step).shuffle(groups)
    lines = []
    for number, group in enumerate(groups):
        if characters <= 0:
            break
        for position in group:
            rollout, score = rows[position].rollout, rows[position].score
            characters -= len(rollout.prompt) + len(rollout.response)
            advantage = advantages[position] if advantages else None
            lines.append(
                json_line({"step": step, "group": number, **vars(rollout), **vars(score), "advantage": advantage})
            )
    if lines:
        with atomic_path(run / "rollouts" / f"{split}-{step:06d}.jsonl.gz") as scratch:
            scratch.write_bytes(gzip.compress("".join(lines).encode(), compresslevel=6, mtime=0))


def read_rollouts(run: Path, split: str = "train") -> Iterator[dict[str, Any]]:
    for path in sorted((run / "rollouts").glob(f"{split}-*.jsonl.gz")):
        with gzip.open(path, "rt") as file:
            yield from map(json.loads, file)
