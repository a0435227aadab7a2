"""The built-in terms on programs, named as in open-r1. Each is None on a row without tests."""

from nanoverl.grading.code.blocks import fenced_blocks, language_named
from nanoverl.grading.code.suite import tests_language
from nanoverl.grading.verdict import Verdict
from nanoverl.rewards.rollout import Rollout
from nanoverl.rewards.tags import strict_format


def code(rollout: Rollout, verdict: Verdict) -> float | None:
    """The share of tests passed."""
    return None if rollout.tests is None else verdict.passed / verdict.total


def binary_code(rollout: Rollout, verdict: Verdict) -> float | None:
    """1 for passing every test."""
    return None if rollout.tests is None else float(verdict.correct)


def weighted_binary_code(rollout: Rollout, verdict: Verdict) -> float | None:
    """`binary_code` plus a tenth of `code`."""
    return None if rollout.tests is None else verdict.correct + 0.1 * verdict.passed / verdict.total


def ioi_code(rollout: Rollout, verdict: Verdict) -> float | None:
    """The share of points, where a subtask scores as its worst test. Without subtasks, all tests form one."""
    return None if rollout.tests is None else verdict.subtask_score


def code_format(rollout: Rollout, *, language: str = "python") -> float | None:
    """`format`, with a fenced block inside the answer tags: in the row's language, or else in `language`."""
    if rollout.tests is None:
        return None
    wanted = tests_language(rollout.tests) or language_named(language) or language
    answer = rollout.response.partition("</think>\n<answer>\n")[2].partition("\n</answer>")[0]
    return strict_format(rollout) * any((language_named(tag) or tag) == wanted for tag, _ in fenced_blocks(answer))
