"""Bounds on DAPO's `filter_groups`, which replaces groups of equal rewards until it has a batch.

verl does so for ever. With a judge or the sampler down, every reward is the same stand-in, and no batch ever comes.
"""

from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig

from nanoverl.errors import RunError

MAX_BATCHES = 50  # unless filter_groups.max_num_gen_batches is set, which verl's V1 trainer ignores


class DroppedGroups:
    """Watches what a replay buffer filters out, and hands it to `review` a batch's worth at a time."""

    def __init__(self, buffer: Any, config: DictConfig, fetch: Callable[[list[str]], list], review: Callable):
        self.buffer, self.fetch, self.review = buffer, fetch, review
        self.metric = config.algorithm.filter_groups.metric
        self.batch_size = config.data.train_batch_size
        self.max_batches = config.algorithm.filter_groups.max_num_gen_batches or MAX_BATCHES
        self.classify, buffer._dapo_filtered_keys = buffer._dapo_filtered_keys, self._watch
        self.start_over()

    def start_over(self) -> None:
        self.uids: set[str] = set()
        self.rows: list = []
        self.reviewed = 0

    def _watch(self, partition: str) -> Any:
        result = self.classify(partition)
        if new := result[0] - self.uids:
            self.uids |= new
            self.rows += self.fetch([key for key in self.buffer.partitions[partition] if key.split("_")[0] in new])
        if len(self.uids) - self.reviewed >= self.batch_size:
            self.review(self.rows)
            self.rows, self.reviewed = [], len(self.uids)
        if len(self.uids) >= self.max_batches * self.batch_size:
            raise RunError(
                f"algorithm.filter_groups dropped {len(self.uids)} groups with equal {self.metric!r} without filling "
                "a batch. The problems are too hard or too easy, or algorithm.filter_groups.max_num_gen_batches too low"
            )
        return result
