"""nanoverl's additions to verl's V1 trainers, whose batches live in TransferQueue."""

from dataclasses import replace
from typing import Any

import torch
import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.trainer_base import PPOTrainer, get_trainer_cls

from nanoverl.config.rewards import build_rubric
from nanoverl.plugin.filtering import DroppedGroups
from nanoverl.plugin.records import RECORD, scored_rows
from nanoverl.plugin.steps import RubricSteps
from nanoverl.rewards.summary import Scored, positions_by_group, step_metrics

POLL_SECONDS = 0.1  # verl looks for finished rollouts every 2 s
SYNC_CHECK_STEPS = 20
_ADVANTAGE_FIELDS = ("advantages", "returns", "token_level_rewards", "rollout_is_weights")


def trainer_class(mode: str) -> type:
    """verl's trainer for this mode, with the additions."""
    return type("RubricTrainer", (RubricTrainer, get_trainer_cls(mode)), {})


class RubricTrainer(RubricSteps, PPOTrainer):
    def __init__(self, config: DictConfig):
        super().__init__(config)
        self.rubric = build_rubric(config) if config.nanoverl.rewards else None
        self.replay_buffer.poll_interval = POLL_SECONDS
        self.sampler_checked = False
        self.all_masked = False
        self.dropped = None
        if getattr(self.replay_buffer, "filter_groups_metric", None):
            self.dropped = DroppedGroups(self.replay_buffer, config, self._fetch_scored, self._stop_on_many_failures)

    def _init_dataloader(self) -> None:
        super()._init_dataloader()
        self.apply_schedule(self.parameter_sync_step)

    def _compute_old_log_prob(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        correction = self.config.algorithm.rollout_correction
        bypass = bool(correction and correction.bypass_mode)
        due = not bypass or not self.sampler_checked or self.global_steps % SYNC_CHECK_STEPS == 0
        if not (due and self.config.actor_rollout_ref.rollout.calculate_log_probs):
            return super()._compute_old_log_prob(batch, metrics)
        if bypass:  # which skips the one pass that can show a failed weight sync
            correction.bypass_mode = False
        batch = super()._compute_old_log_prob(batch, metrics)
        fields = _read(batch, "rollout_log_probs", "old_log_probs", "response_mask")
        metrics.update(self.check_sampler(*map(torch.cat, fields.values())))
        self.sampler_checked = True
        if bypass:
            correction.bypass_mode = True
            return super()._compute_old_log_prob(batch, metrics)
        return batch

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        real = _subset(
            batch, {key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")}
        )
        uids, extras = _read(real, "uid", "extra_fields").values()
        rows = self._review(real, _scored(uids, extras), metrics) if self.rubric else []
        if self.dropped:
            self.dropped.start_over()
        live_keys = set(real.keys) - {real.keys[position] for position in self.rows_without_signal(rows)}
        live, rest = _subset(batch, live_keys), _subset(batch, set(batch.keys) - live_keys)

        # verl sees only the rows that have something to learn from, so the others are in no baseline.
        written = super()._compute_advantage(live, metrics).fields if live_keys else ("advantages", "returns")
        if rest.keys:
            scores = _read(rest, "rm_scores")["rm_scores"]
            zeros, ones = [torch.zeros_like(row) for row in scores], [torch.ones_like(row) for row in scores]
            fillers = dict(zip(_ADVANTAGE_FIELDS, (zeros, zeros, scores, ones), strict=True))
            _write(rest, **{field: value for field, value in fillers.items() if field in written})

        masked = {real.keys[position] for position, row in enumerate(rows) if row.score.total is None}
        if self.config.nanoverl.mask_truncated:
            limit = self.config.data.max_response_length  # for agent loops that don't say
            rows_by_key = zip(real.keys, real.tags, extras, strict=True)
            masked.update(
                key for key, tag, extra in rows_by_key if extra.get("truncated", tag["response_len"] >= limit)
            )
        metrics["rollouts/masked"] = len(masked) / len(real)
        self.all_masked = len(masked) == len(real)
        result = _mask(batch, masked)
        if rows:
            self.save_rollouts(rows, [row[0].item() for row in _read(real, "advantages")["advantages"]])
        return result

    def _review(self, batch: KVBatchMeta, rows: list[Scored], metrics: dict) -> list[Scored]:
        """Complete the step's scores with the terms that compare a group, count them, and stop if too many failed."""
        assert self.rubric
        if any(term.on_group for term in self.rubric.terms):
            for group in positions_by_group(rows):
                scores = self.rubric.add_group_terms(
                    [rows[at].rollout for at in group], [rows[at].score for at in group]
                )
                for position, score in zip(group, scores, strict=True):
                    rows[position] = replace(rows[position], score=score)
            rewards = [row.clone() for row in _read(batch, "rm_scores")["rm_scores"]]
            for reward, row in zip(rewards, rows, strict=True):
                reward[-1] = row.score.total or 0.0
            _write(batch, rm_scores=rewards)
        prompts = self.config.data.train_batch_size // self.parameter_sync_step
        self._stop_on_many_failures(rows, lost=prompts * self.config.actor_rollout_ref.rollout.n - len(rows))
        metrics.update(step_metrics(rows))
        return rows

    def _stop_on_many_failures(self, rows: list[Scored], lost: int = 0) -> None:
        share = self.config.nanoverl.max_failed_share
        remedy = f"That is over nanoverl.max_failed_share={share}. Mend the cause, and run the command again."
        self.stop_on_failures(rows, lost=lost, allowed_share=share, remedy=remedy)

    def _fetch_scored(self, keys: list[str]) -> list[Scored]:
        batch = KVBatchMeta(keys=keys, tags=[{} for _ in keys], partition_id="train")
        return _scored(*_read(batch, "uid", "extra_fields").values()) if self.rubric and keys else []

    # The loss is a mean over unmasked tokens. With none, there is nothing to learn, and the mean is 0 / 0.

    def _update_actor(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        return batch if self.all_masked else super()._update_actor(batch, metrics)

    def _update_critic(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        return batch if self.all_masked else super()._update_critic(batch, metrics)


def _scored(uids: list, extras: list[dict]) -> list[Scored]:
    return scored_rows(uids, (extra["reward_extra_info"][RECORD] for extra in extras))


def _mask(batch: KVBatchMeta, keys: set[str]) -> KVBatchMeta:
    """Take rows out of every loss, KL and entropy included. The result names all the fields that the batch now has."""
    fields = _read(batch, "response_mask", "advantages")
    masks, advantages = (
        [torch.zeros_like(row) if key in keys else row for key, row in zip(batch.keys, rows, strict=True)]
        for rows in fields.values()
    )
    return _write(batch, response_mask=masks, loss_mask=masks, advantages=advantages)


def _subset(batch: KVBatchMeta, keys: set[str]) -> KVBatchMeta:
    tags = {key: tag for key, tag in zip(batch.keys, batch.tags, strict=True) if key in keys}
    return KVBatchMeta(keys=list(tags), tags=list(tags.values()), partition_id=batch.partition_id)


def _read(batch: KVBatchMeta, *fields: str) -> dict[str, list[Any]]:
    data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=list(fields))
    return {field: list(data[field].unbind() if torch.is_tensor(data[field]) else data[field]) for field in fields}


def _write(batch: KVBatchMeta, **fields: list[torch.Tensor]) -> KVBatchMeta:
    jagged = {name: torch.nested.as_nested_tensor(rows, layout=torch.jagged) for name, rows in fields.items()}
    return tq.kv_batch_put(batch.keys, batch.partition_id, fields=TensorDict(jagged, batch_size=len(batch)))
