"""Grade a math answer with math-verify, in workers that can be killed."""

from collections.abc import Callable
from typing import Any

from nanoverl.grading.math.extract import last_box as last_box
from nanoverl.grading.reasoning import final_part as final_part
from nanoverl.grading.verdict import Verdict
from nanoverl.grading.workers import WorkerError, WorkerPool, WorkerTimeout


def _build() -> Callable[[str, str], Verdict]:
    from math_verify import parse, verify

    def compare(response: str, gold: str) -> Verdict:
        expected = parse(f"\\boxed{{{gold}}}", parsing_timeout=None)
        found = parse(response, parsing_timeout=None)
        if not expected:
            return Verdict("bad_gold")
        if not found:
            return Verdict("no_answer")
        return Verdict("correct" if verify(expected, found, timeout_seconds=None) else "wrong", str(found[-1]))

    return compare


_pool = WorkerPool(_build, size=2)


def gold_problem(gold: Any) -> str | None:
    """Why this gold can't be graded, or None if it can."""
    return "it is empty" if gold is None or not str(gold).strip() else None


def grade_math(
    response: str, gold: Any, *, in_reasoning: bool = False, require_box: bool = False, truncated: bool = False
) -> Verdict:
    if problem := gold_problem(gold):
        return Verdict("bad_gold", detail=problem)
    _, closed, final = response.rpartition("</think>")
    if (in_reasoning and not closed) or ((require_box or truncated) and "\\boxed{" not in final):
        return Verdict("no_answer")
    try:
        return _pool.call(final, str(gold), seconds=5)
    except WorkerTimeout:
        return Verdict("timeout")
    except WorkerError as error:
        return Verdict("error", detail=str(error))
