"""Runs the rubric on each rollout, in verl's reward workers."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from omegaconf import DictConfig
from verl import DataProto
from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase

from nanoverl.config.rewards import build_rubric
from nanoverl.generation.text import response_text
from nanoverl.plugin.records import extra_info
from nanoverl.rewards.rows import rollout_from_verl

SCORING_THREADS = 256  # enough that rollouts waiting for a slow grader don't hold up the others


class RubricRewardManager(RewardManagerBase):
    def __init__(self, config: DictConfig, tokenizer: Any, compute_score: Any = None, **_: Any):
        super().__init__(config, tokenizer, compute_score)
        self.rubric = build_rubric(config)
        self.stop = list(config.nanoverl.stop)
        self.source_key = config.data.reward_fn_key
        self.token_limit = config.actor_rollout_ref.rollout.response_length
        self.threads = ThreadPoolExecutor(SCORING_THREADS)

    async def run_single(self, data: DataProto) -> dict[str, Any]:
        return await self.loop.run_in_executor(self.threads, self._score, data[-1])

    def _score(self, item: Any) -> dict[str, Any]:
        prompt, response = item.batch["prompts"], item.batch["responses"]
        response_ids = response[: int(item.batch["attention_mask"][-len(response) :].sum())].tolist()
        from_loop = item.non_tensor_batch.get("tool_extra_fields") or {}
        rollout = rollout_from_verl(
            item.non_tensor_batch,
            self.source_key,
            prompt=self.tokenizer.decode(prompt[: item.non_tensor_batch.get("prompt_len")].tolist()),
            response=response_text(self.tokenizer, response_ids, self.stop),
            tokens=len(response_ids),
            # Another agent loop does not say, and then the length is all there is to go by.
            truncated=from_loop.get("truncated", len(response_ids) >= self.token_limit),
        )
        score = self.rubric.score(rollout)
        # verl needs a number. The trainer reads the record, and gives a failed rollout no gradient.
        return {"reward_score": score.total or 0.0, "reward_extra_info": extra_info(rollout, score)}
