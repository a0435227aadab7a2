"""nanoverl's additions to verl's V1 trainers, whose batches live in TransferQueue."""

from dataclasses import replace
from typing import Any

import torch
from omegaconf import DictConfig
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.trainer_base import get_trainer_cls

from nanoverl.config.rewards import build_rubric
from nanoverl.plugin.batches import read, subset, write
from nanoverl.plugin.filtering import DroppedGroups
from nanoverl.plugin.lifecycle import Lifecycle
from nanoverl.plugin.records import RECORD, scored_rows
from nanoverl.plugin.shortcuts import Shortcuts
from nanoverl.plugin.steps import RubricSteps
from nanoverl.plugin.watchdog import watch_workers
from nanoverl.rewards.summary import Scored, positions_by_group, step_metrics

POLL_SECONDS = 0.1  # verl looks for finished rollouts every 2 s
_ADVANTAGE_FIELDS = ("advantages", "returns", "token_level_rewards", "rollout_is_weights")


def trainer_class(mode: str) -> type:
    """verl's trainer for this mode, with the additions."""
    return type("RubricTrainer", (RubricTrainer, get_trainer_cls(mode)), {})


class RubricTrainer(RubricSteps, Lifecycle, Shortcuts):
    def __init__(self, config: DictConfig):
        super().__init__(config)
        self.rubric = build_rubric(config) if config.nanoverl.rewards else None
        self.replay_buffer.poll_interval = POLL_SECONDS
        watch_workers(self.replay_buffer, lambda: getattr(self.agent_loop_manager, "agent_loop_workers", []))
        self.all_masked = False
        self.dropped = None
        if getattr(self.replay_buffer, "filter_groups_metric", None):
            self.dropped = DroppedGroups(self.replay_buffer, config, self._fetch_scored, self._stop_on_many_failures)

    def _init_dataloader(self) -> None:
        super()._init_dataloader()
        self.apply_schedule(self.parameter_sync_step)

    def _balance_batch(self, batch: KVBatchMeta, metrics: dict, **options: Any) -> KVBatchMeta:
        if self.config.trainer.device == "cpu":  # in the order of their arrival, sums would round anew in each run
            tokens = [row.tolist() for row in read(batch, "input_ids")["input_ids"]]
            batch.reorder(sorted(range(len(batch)), key=tokens.__getitem__))
        return super()._balance_batch(batch, metrics, **options)

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        real = subset(
            batch, {key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")}
        )
        uids, extras = read(real, "uid", "extra_fields").values()
        rows = self._review(real, _scored(uids, extras), metrics) if self.rubric else []
        if self.dropped:
            self.dropped.start_over()
        live_keys = set(real.keys) - {real.keys[position] for position in self.rows_without_signal(rows)}
        live, rest = subset(batch, live_keys), subset(batch, set(batch.keys) - live_keys)

        # verl sees only the rows that have something to learn from, so the others are in no baseline.
        written = super()._compute_advantage(live, metrics).fields if live_keys else ("advantages", "returns")
        if rest.keys:
            scores = read(rest, "rm_scores")["rm_scores"]
            zeros, ones = [torch.zeros_like(row) for row in scores], [torch.ones_like(row) for row in scores]
            fillers = dict(zip(_ADVANTAGE_FIELDS, (zeros, zeros, scores, ones), strict=True))
            write(rest, **{field: value for field, value in fillers.items() if field in written})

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
            self.save_rollouts(rows, [row[0].item() for row in read(real, "advantages")["advantages"]])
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
            rewards = [row.clone() for row in read(batch, "rm_scores")["rm_scores"]]
            for reward, row in zip(rewards, rows, strict=True):
                reward[-1] = row.score.total or 0.0
            write(batch, rm_scores=rewards)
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
        return _scored(*read(batch, "uid", "extra_fields").values()) if self.rubric and keys else []

    # The loss is a mean over unmasked tokens. With none, there is nothing to learn, and the mean is 0 / 0.

    def _update_actor(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        return batch if self.all_masked else super()._update_actor(batch, metrics)

    def _update_critic(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        return batch if self.all_masked else super()._update_critic(batch, metrics)


def _scored(uids: list, extras: list[dict]) -> list[Scored]:
    return scored_rows(uids, (extra["reward_extra_info"][RECORD] for extra in extras))


def _mask(batch: KVBatchMeta, keys: set[str]) -> KVBatchMeta:
    """Take rows out of every loss, KL and entropy included. The result names all the fields that the batch now has."""
    fields = read(batch, "response_mask", "advantages")
    masks, advantages = (
        [torch.zeros_like(row) if key in keys else row for key, row in zip(batch.keys, rows, strict=True)]
        for rows in fields.values()
    )
    return write(batch, response_mask=masks, loss_mask=masks, advantages=advantages)
