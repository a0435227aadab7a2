"""The types that reward code written for DeepScaleR and the first nanoverl imports."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any


@dataclass
class RewardConfig:
    use_math_orm: bool = False
    correct_reward: float = 1.0
    incorrect_reward: float = -1.0
    format_error_reward: float = -1.0
    unk_error_reward: float = -1.0


class RewardType(Enum):
    MATH = "MATH"
    CODE = "CODE"
    UNK = "UNK"


@dataclass
class RewardInput:
    problem: str
    model_response: str
    problem_type: RewardType = RewardType.UNK
    ground_truth: dict[str, Any] = field(default_factory=dict)


@dataclass
class RewardOutput:
    reward: float
    is_correct: bool


class RewardFn:
    """The base class of a reward. A subclass defines `__call__(input: RewardInput) -> RewardOutput`."""

    def __init__(self, config: RewardConfig):
        self.config = config
