"""nanoverl's additions to verl's V1 trainers, in the order in which verl calls them.

This file moves the fields of a batch, and `review`, `shortcuts`, `saves` and `ledger` decide.
"""

import contextlib
import functools
import time
from collections.abc import Collection
from typing import Any

import ray
import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1 import trainer_base
from verl.trainer.ppo.v1.trainer_base import PPOTrainer, get_trainer_cls
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.debug import marked_timer
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions

from nanoverl.config.rewards import build_rubric
from nanoverl.config.schedule import apply_schedule
from nanoverl.config.servers import uses_servers
from nanoverl.config.tree import overridden
from nanoverl.errors import RunError, root_cause
from nanoverl.plugin import batches
from nanoverl.plugin.agent_loop import show_masks_to_rewards, workers_of
from nanoverl.plugin.batches import lengths, read, scored, subset, write
from nanoverl.plugin.review import RECORD, Review, with_group_terms
from nanoverl.plugin.saves import Saves, Stopped, loading
from nanoverl.plugin.seeding import same_subsets
from nanoverl.plugin.shortcuts import Shortcuts
from nanoverl.plugin.waiting import DroppedGroups, watch_workers
from nanoverl.plugin.wandb_steps import log_each_step_once
from nanoverl.plugin.workers import RefreshingWorker, apply_settings_in_workers, shortcut_loss
from nanoverl.rewards.summary import Scored, step_metrics

POLL_SECONDS = 0.1  # verl looks for finished rollouts every 2 s


def trainer_class(mode: str) -> type:
    """verl's trainer for this mode, with the additions."""
    return type("RubricTrainer", (RubricTrainer, get_trainer_cls(mode)), {})


class RubricTrainer(PPOTrainer):
    global_steps: int
    server_client: Any = None
    asleep = all_masked = log_probs_measured = False

    @property
    def review(self) -> Review:
        return Review(self.config, self.global_steps)

    # Before the first step

    def __init__(self, config: DictConfig):
        super().__init__(config)
        self.rubric = build_rubric(config) if config.nanoverl.rewards else None
        self.saves, self.shortcuts = Saves(config), Shortcuts(config)
        self.replay_buffer.poll_interval = POLL_SECONDS
        self.dropped = DroppedGroups(self.replay_buffer, self.saves.ledger, lambda: self.review)

    def init(self) -> None:
        if uses_servers(self.config):
            from nanoverl.plugin.remote import start_client

            self.server_client = start_client(self.config)
        super().init()

    def _init_dataloader(self) -> None:
        if self.config.nanoverl.prompt_skipping:
            self.config.data.gen_batch_size = 1
        with same_subsets(self.config, trainer_base):
            super()._init_dataloader()
        self.total_training_steps = apply_schedule(self.config, len(self.train_dataset), self.parameter_sync_step)

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        if self.config.nanoverl.reference_refresh.every:
            self.role_worker_mapping[Role.ActorRolloutRef] = ray.remote(RefreshingWorker)

    def _load_checkpoint(self) -> None:
        with loading(self.config, self.train_dataloader):
            super()._load_checkpoint()
        if self.global_steps:
            apply_settings_in_workers(self.actor_rollout_wg)
            if self.trainer_mode != "sync":
                self._restored_tq_prompt_count = batches.tidy_restored_queue(self.config)

    def on_init_end(self) -> None:
        if self.shortcuts.on_policy or self.shortcuts.skips_rows:
            actor = omega_conf_to_dataclass(self.config.actor_rollout_ref.actor)
            self.actor_rollout_wg.set_loss_fn(functools.partial(shortcut_loss, actor, self.shortcuts.on_policy))
        super().on_init_end()
        if self.server_client:
            ray.get(self.server_client.load.remote(self.global_steps))

    def fit(self, agent_loop_manager: Any) -> None:
        log_each_step_once(self.config, lambda: self.saves.owes_validation)
        watch_workers(self.replay_buffer, workers := workers_of(agent_loop_manager))
        if self.rubric:
            show_masks_to_rewards(workers)
        try:
            super().fit(agent_loop_manager)
        except Stopped:
            self._shutdown_dump_executor()

    # A step

    def on_step_begin(self) -> None:
        # A request that came after verl's save point waits a step in the asynchronous modes, whose samplers are busy.
        if self.saves.stop_is_due() and (self.trainer_mode == "sync" or not self.saves.unsaved):
            if self.saves.unsaved:
                self.checkpoint_manager.sleep_replicas()  # awake, vLLM holds the memory that a save needs
                self._save(self.saves.updated_step, {})
            raise Stopped
        self.asleep = False
        super().on_step_begin()

    def step(self, metrics: dict, timing_raw: dict) -> KVBatchMeta:
        """verl samples, and then calls the methods below, down to `_update_actor`."""
        started, refresh = time.monotonic(), self.config.nanoverl.reference_refresh
        # An asynchronous run can't go back in its data, as the groups under way are saved with it.
        position = self.train_dataloader.state_dict() if self.trainer_mode == "sync" and self.saves.unsaved else None
        try:
            batch = super().step(metrics, timing_raw)
        except RunError as error:  # nanoverl's own checks, which all come before the update
            if not (self.saves.unsaved and self.asleep):
                raise
            if position:
                self.train_dataloader.load_state_dict(position)
            raise self._saved_before(error, {}) from error
        if refresh.every and self.global_steps % refresh.every == 0:
            self.actor_rollout_wg.refresh_reference(refresh.alpha)
        metrics.update(self.saves.ledger.end_step())
        self.last_step = batch, metrics, timing_raw | {"step": time.monotonic() - started}
        self.saves.after_update(self.global_steps)
        return batch

    def _fetch_one_gen_batch(self) -> TensorDict:
        while True:
            prompt = super()._fetch_one_gen_batch()
            if not self.config.nanoverl.prompt_skipping or self.saves.ledger.draws(
                self.global_steps, batches.only_row(prompt)
            ):
                return prompt

    def on_sample_end(self) -> None:
        super().on_sample_end()
        self.asleep = self.trainer_mode != "separate_async"
        self.dropped.start_over()

    def _balance_batch(self, batch: KVBatchMeta, metrics: dict, **options: Any) -> KVBatchMeta:
        if self.config.trainer.device == "cpu":  # in the order of their arrival, sums would round anew in each run
            tokens = [row.tolist() for row in read(batch, "input_ids")[0]]
            batch.reorder(sorted(range(len(batch)), key=tokens.__getitem__))
        return super()._balance_batch(batch, metrics, **options)

    def _compute_old_log_prob(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        """Even where it is redundant or bypassed, the pass runs now and then: nothing else shows a failed sync."""
        correction = self.config.algorithm.rollout_correction
        bypass = bool(correction and correction.bypass_mode)
        due = not self.log_probs_measured or self.global_steps % self.config.nanoverl.old_log_prob_every == 0
        self.log_probs_skipped = self.shortcuts.on_policy and not due
        if self.log_probs_skipped:
            return batch
        if due or not bypass:
            with overridden(correction, bypass_mode=False) if bypass else contextlib.nullcontext():
                batch = super()._compute_old_log_prob(batch, metrics)
            self.log_probs_measured = True
            if self.config.actor_rollout_ref.rollout.calculate_log_probs:
                fields = read(batch, "rollout_log_probs", "old_log_probs", "response_mask")
                metrics.update(self.review.check_sampler(*map(torch.cat, fields)))
        return super()._compute_old_log_prob(batch, metrics) if bypass else batch

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        real = subset(
            batch, {key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")}
        )
        uids, extras = read(real, "uid", "extra_fields")
        rows = self._complete_rewards(real, scored(uids, extras), metrics) if self.rubric else []
        silent = {real.keys[position] for position in self.review.without_signal(rows)}
        self._advantages_among(set(real.keys) - silent, batch, metrics)

        limit = self.config.data.max_response_length  # for agent loops that don't say
        cut = [
            extra.get("truncated", tag["response_len"] >= limit) for tag, extra in zip(real.tags, extras, strict=True)
        ]
        masked = {real.keys[position] for position in self.review.masked(rows, cut)}
        metrics["rollouts/masked"], self.all_masked = len(masked) / len(real), len(masked) == len(real)
        batch = batches.mask(batch, masked)
        if rows:
            self.review.save(rows, [row[0].item() for row in read(real, "advantages")[0]])
        return batch

    def _complete_rewards(self, batch: KVBatchMeta, rows: list[Scored], metrics: dict) -> list[Scored]:
        assert self.rubric
        if any(term.on_group for term in self.rubric.terms):
            rows, rewards = with_group_terms(self.rubric, rows), [row.clone() for row in read(batch, "rm_scores")[0]]
            for reward, row in zip(rewards, rows, strict=True):
                reward[-1] = row.score.total or 0.0
            write(batch, rm_scores=rewards)
        prompts = self.config.data.train_batch_size // self.parameter_sync_step
        self.review.stop_on_failures(rows, lost=prompts * self.config.actor_rollout_ref.rollout.n - len(rows))
        self.saves.ledger.add(self.global_steps, rows)
        metrics.update(step_metrics(rows))
        return rows

    def _advantages_among(self, keys: set[str], batch: KVBatchMeta, metrics: dict) -> None:
        """verl sees only the rows that have something to learn from, so the others are in no baseline."""
        written: Collection[str] = ("advantages", "returns")
        if keys:
            off = {"rollout_correction": None} if self.log_probs_skipped else {}  # it would read the missing values
            with overridden(self.config.algorithm, **off):
                written = super()._compute_advantage(subset(batch, keys), metrics).fields
        if (rest := subset(batch, set(batch.keys) - keys)).keys:
            [scores] = read(rest, "rm_scores")
            zeros, ones = [torch.zeros_like(row) for row in scores], [torch.ones_like(row) for row in scores]
            fillers = {"advantages": zeros, "returns": zeros, "token_level_rewards": scores, "rollout_is_weights": ones}
            write(rest, **{field: value for field, value in fillers.items() if field in written})

    def _update_critic(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        return batch if self.all_masked else super()._update_critic(batch, metrics)

    def _update_actor(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        if self.all_masked:  # the loss is a mean over unmasked tokens, which would be 0 / 0
            return batch
        if not self.shortcuts.skips_rows:
            return super()._update_actor(batch, metrics)
        actor, rollout = self.config.actor_rollout_ref.actor, self.config.actor_rollout_ref.rollout
        advantages, masks = read(batch, "advantages", "loss_mask")
        has_gradient = [bool((row * mask).any()) for row, mask in zip(advantages, masks, strict=True)]
        ranks = max(self.actor_rollout_wg._dispatch_info["actor"]) + 1
        rows = self.shortcuts.rows_to_train(has_gradient, lengths(batch), ranks)
        kept = batch.select_keys([batch.keys[row] for row in rows])
        workloads = calculate_workload(torch.tensor(lengths(kept)))
        kept.reorder([row for rank in get_seqlen_balanced_partitions(workloads, ranks, True) for row in rank])
        kept.extra_info["whole_batch_num_tokens"] = sum(int(mask.sum()) for mask in masks)
        kept.extra_info["whole_global_batch_size"] = actor.ppo_mini_batch_size * rollout.n
        with overridden(actor, ppo_mini_batch_size=len(kept)), overridden(rollout, n=1):
            super()._update_actor(kept, metrics)
        metrics["training/tokens_skipped"] = 1 - sum(lengths(kept)) / sum(lengths(batch))
        return batch

    # After a step

    def _save_checkpoint(self) -> None:
        self._save(self.global_steps, self._metrics_so_far())

    def on_step_end(self) -> None:
        super().on_step_end()  # which sends the new weights to verl's own samplers
        if self.server_client:
            try:
                with marked_timer("update_weights", self.timing_raw):
                    ray.get(self.server_client.load.remote(self.global_steps))
            except ray.exceptions.RayError as error:
                raise self._saved_before(error, self._metrics_so_far()) from error

    def _validate(self) -> dict[str, float]:
        """verl does not time the one before training, by which the launcher foresees the rest."""
        started = time.monotonic()
        return super()._validate() | {"timing_s/testing": time.monotonic() - started}

    def _val_metrics_update(self, sources: Any, uids: Any, infos: dict[str, list], *args: Any, **kwargs: Any) -> dict:
        if RECORD in infos:
            return self.review.validation(uids, infos)
        return super()._val_metrics_update(sources, uids, infos, *args, **kwargs)

    # verl calls none of these

    def _save(self, step: int, metrics: dict[str, Any]) -> None:
        self.global_steps = step
        with self.saves.saving(step, metrics):
            super()._save_checkpoint()

    def _saved_before(self, error: Exception, metrics: dict[str, Any]) -> RunError:
        """For a run that is about to end. The samplers must be asleep."""
        if self.saves.unsaved:
            self._save(self.saves.updated_step, metrics)
        return RunError(f"{root_cause(error)}\nStep {self.saves.saved_step} is saved, and the same command resumes.")

    def _metrics_so_far(self) -> dict[str, Any]:
        batch, metrics, timing = self.last_step
        row = {name: value for name, value in metrics.items() if not isinstance(value, dict)}
        self._compute_metrics(batch, row, timing, self.global_steps, (self.global_steps - 1) // self.steps_per_epoch)
        return row
