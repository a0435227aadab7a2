"""Score outputs with a problem's own checker. It runs in the sandbox too, once the program has ended."""

import re

from nanoverl.grading.code.runners import Runner
from nanoverl.grading.code.sandbox.jobs import Job, Outcome, Run
from nanoverl.grading.code.suite import DEFAULT_MEMORY_MIB, BadTests, Case, Suite

CHECKER_SECONDS = 10.0
_FILES = ("input.txt", "correct_output.txt", "solution_output.txt")


def checker_scores(suite: Suite, answers: list[tuple[Case, str]], runner: Runner) -> list[float]:
    scores = [_score(outcome) for outcome in _check(suite, answers, runner)]
    # Checkers often crash on garbage, which must not escape as our failure. It is ours if the right answer fails too.
    suspects = [(case, case.expected) for (case, _), score in zip(answers, scores, strict=True) if score is None]
    for outcome in _check(suite, suspects[:1], runner):
        if not _score(outcome):
            reason = outcome.failure or f"it printed {outcome.stdout[:80]!r}, not a score of 1"
            raise BadTests(f"its checker fails on the expected output: {reason}")
    return [score or 0.0 for score in scores]


def _check(suite: Suite, answers: list[tuple[Case, str]], runner: Runner) -> list[Outcome]:
    in_cpp = re.search(r'^#include *[<"]', suite.checker, re.MULTILINE)
    language, mode = ("cpp", "binary") if in_cpp else ("python", "script")
    runs = tuple(
        Run(mode, arguments=_FILES, files=dict(zip(_FILES, (case.run.stdin, case.expected, output), strict=True)))
        for case, output in answers
    )
    headers = {name: text for name, text in suite.files.items() if not name.endswith(".cpp")}
    return runner(Job(language, suite.checker, runs, CHECKER_SECONDS, DEFAULT_MEMORY_MIB, headers)) if runs else []


def _score(outcome: Outcome) -> float | None:
    """The last line is a score from 0 to 1. Some of open-r1's checkers score out of 100."""
    try:
        score = float(outcome.stdout.strip().rpartition("\n")[2])
    except ValueError:
        return None
    return score if 0 <= score <= 1 else score / 100 if 1 < score <= 100 else None
