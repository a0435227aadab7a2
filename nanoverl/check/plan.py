"""What is known of a run before its launch. `gather` makes it, and the checks and the launcher read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from nanoverl.check.rows import Row
from nanoverl.config.schedule import Schedule
from nanoverl.rewards import Rubric


@dataclass(frozen=True)
class Plan:
    """A fact that was not to be had is None, or its split is missing. A finding then says why."""

    as_given: DictConfig
    config: DictConfig  # a copy, with the run folder, the model and the data as absolute paths
    located: tuple[str, ...] = ()  # the splits whose files were all found
    missing_paths: Mapping[str, str] = field(default_factory=dict)  # by key, what is wrong with any other path
    model: Any = None  # verl's model config, with `tokenizer`, `hf_config` and `generation_config`
    train_size: int | None = None  # the rows or conversations that are trained on
    schedule: Schedule | None = None
    identity: dict[str, Any] = field(default_factory=dict)  # what a resumed run must share with this one
    # For RL:
    drawn: Mapping[str, list[Row]] = field(default_factory=dict)  # by split, the rows that verl reads
    overlong: Mapping[str, Mapping[int, int]] = field(default_factory=dict)  # the tokens of those too long, by index
    rows: Mapping[str, list[Row]] = field(default_factory=dict)  # those of them that verl keeps
    prompt_of: Callable[[Row], str] | None = None  # as the row's agent loop builds it
    rubric: Rubric | None = None
    grader: dict[str, Any] | None = None  # the rubric's, as `run.json` stores it
    # For SFT:
    conversations: Mapping[str, Any] = field(default_factory=dict)  # by split, the trainer's own data set

    def without_inputs(self) -> "Plan":
        """What a launch needs. The rows, the tokenizer and the rubric are large, and can't leave their process."""
        return Plan(self.as_given, self.config, schedule=self.schedule, identity=self.identity, grader=self.grader)

    @property
    def run(self) -> Path:
        return Path(self.config.trainer.default_local_dir)

    @property
    def gpus(self) -> int:
        return self.config.trainer.nnodes * self.config.trainer.n_gpus_per_node

    @property
    def steps(self) -> int | None:
        return self.schedule.steps if self.schedule else None
