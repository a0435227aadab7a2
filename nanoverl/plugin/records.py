"""How a scored rollout travels from the reward manager to the trainer: inside verl's `reward_extra_info`."""

from collections.abc import Iterable, Mapping
from typing import Any

from nanoverl.rewards import Rollout, Score
from nanoverl.rewards.summary import Scored

RECORD = "nanoverl"


def extra_info(rollout: Rollout, score: Score) -> dict[str, Any]:
    """The same keys for every rollout: RayPPOTrainer takes them from the first row.

    The plain numbers serve verl's own features, such as `filter_groups.metric`, which can't take None.
    """
    numbers = {name: value or 0.0 for name, value in score.terms.items()} | {"acc": float(score.correct)}
    return numbers | {RECORD: {"rollout": dict(vars(rollout)), "score": dict(vars(score))}}


def scored_rows(groups: Iterable[Any], records: Iterable[Mapping[str, Any]]) -> list[Scored]:
    return [
        Scored(str(group), Rollout(**record["rollout"]), Score(**record["score"]))
        for group, record in zip(groups, records, strict=True)
    ]
