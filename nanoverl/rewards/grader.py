"""The one verdict on a rollout that all terms share."""

from nanoverl.grading.code import grade_code
from nanoverl.grading.judge import ask_judge
from nanoverl.grading.math import grade_math
from nanoverl.grading.verdict import Verdict
from nanoverl.rewards.rollout import Rollout


def grade(
    rollout: Rollout,
    *,
    require_box: bool = False,
    judge_url: str | None = None,
    judge_model: str | None = None,
    sandbox: str = "local",
    sandbox_workers: int | None = None,
) -> Verdict | None:
    """None for a row with nothing to grade against. The options may be set on any term that takes a verdict."""
    if rollout.tests is not None:
        return grade_code(
            rollout.response,
            rollout.tests,
            in_reasoning=bool(rollout.prefill),
            sandbox=sandbox,
            sandbox_workers=sandbox_workers,
        )
    if rollout.gold is None:
        return None
    verdict = grade_math(
        rollout.response,
        rollout.gold,
        in_reasoning=bool(rollout.prefill),
        require_box=require_box,
        truncated=rollout.truncated,
    )
    if judge_url and verdict.status == "wrong" and verdict.answer:
        return ask_judge(verdict.answer, rollout.gold, problem=rollout.prompt, url=judge_url, model=judge_model)
    return verdict
