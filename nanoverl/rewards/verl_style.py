"""Both directions between a rubric and verl's `custom_reward_function`."""

import functools
import json
from collections.abc import Mapping
from typing import Any

from nanoverl.errors import RunError
from nanoverl.formats import json_line, user_columns
from nanoverl.rewards import user_code
from nanoverl.rewards.rollout import Rollout, with_open_reasoning
from nanoverl.rewards.rows import decode_ground_truth
from nanoverl.rewards.rubric import CORRECTNESS, Rubric


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    *,
    in_reasoning: bool = False,
    rewards: Mapping[str, Any] | None = None,
    **_: Any,
) -> float:
    """A reward for stock verl: 1 for a right answer or program, or the total of the rubric `rewards`.

    verl has no reward that means "unknown", but it drops a rollout whose function raises, so a failed grader raises.
    """
    gold, tests = decode_ground_truth(ground_truth)
    rollout = Rollout(
        response=solution_str,
        prompt=with_open_reasoning("") if in_reasoning else "",
        gold=gold,
        tests=tests,
        data_source=str(data_source),
        extra=user_columns(extra_info),
    )
    score = _rubric(json_line(rewards or CORRECTNESS)).score(rollout)
    if score.total is None:
        raise RunError(f"no reward for a rollout of {data_source} ({score.status}): {score.cause}")
    return score.total


@functools.cache
def _rubric(spec: str) -> Rubric:
    return Rubric(json.loads(spec))


def custom_reward_function(rollout: Rollout, *, function: str, kwargs: Mapping[str, Any] | None = None) -> Any:
    """The term that runs a function written for verl."""
    arguments = {
        "data_source": rollout.data_source,
        "solution_str": rollout.response,
        "ground_truth": rollout.gold if rollout.tests is None else rollout.tests,
        "extra_info": dict(rollout.extra),
    }
    result = user_code.call(user_code.load_function(function), (), arguments | dict(kwargs or {}))
    return result["score"] if isinstance(result, Mapping) else result
