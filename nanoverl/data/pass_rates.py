"""Keeps the problems that are neither too easy nor too hard for a model, going by an evaluation of it."""

import hashlib
import json
from pathlib import Path

from nanoverl.data.problems import MATH_INSTRUCTION, Messages
from nanoverl.errors import InputError
from nanoverl.formats import PROBLEMS, PROTOCOL, read_evaluation_json


def problem_id(prompt: Messages, instruction: str | None) -> str:
    """What an evaluation calls a problem. The system prompt, the instruction and spacing don't count."""
    turns = [turn["content"] for turn in prompt if turn["role"] != "system"]
    text = "\n".join(turns).removesuffix(MATH_INSTRUCTION).removesuffix(instruction or "")
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]


class PassRates:
    """Without `bounds`, it keeps the problems with both right and wrong samples: only those give GRPO a gradient."""

    def __init__(self, evaluation: str, bounds: tuple[float, float] | None):
        self._bounds, path = bounds, Path(evaluation).expanduser() / PROBLEMS
        try:
            with path.open("rb") as file:
                rows = map(json.loads, file)
                self._counts = {row["problem"]: (row["correct"], row["graded"]) for row in rows if row["graded"]}
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(
                f"Can't read {path}. Give --evaluation a folder that `nanoverl eval` has finished."
            ) from None
        read_evaluation_json(path.with_name(PROTOCOL))  # refuses a newer format

    def flaw(self, prompt: Messages, instruction: str | None) -> tuple[str, str] | None:
        # An evaluation of a prepared file can't tell an instruction of the user's from the problem.
        counts = self._counts.get(problem_id(prompt, instruction)) or self._counts.get(problem_id(prompt, None))
        if not counts:
            return "unevaluated", "the evaluation has no graded sample of it"
        right, graded = counts
        holds = self._bounds[0] <= right / graded <= self._bounds[1] if self._bounds else 0 < right < graded
        return None if holds else ("pass_rate", f"{right} of its {graded} samples are right")
