"""Less work for the same gradient, in the V1 trainer. `config/shortcuts.py` says when each shortcut is exact."""

import contextlib
import functools
from typing import Any

import torch
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions
from verl.workers.utils.losses import ppo_loss
from verl.workers.utils.padding import response_from_nested

from nanoverl.config.shortcuts import why_recompute_log_probs, why_train_on_all_rollouts
from nanoverl.plugin.batches import read
from nanoverl.plugin.overrides import overridden

_WHOLE = ("batch_num_tokens", "global_batch_size")  # what verl's losses divide by


def shortcut_loss(config: Any, on_policy: bool, model_output: dict, data: TensorDict, dp_group: Any = None) -> Any:
    """verl's loss, told what it would have known without the shortcuts. It runs in the training workers."""
    for name in _WHOLE:
        if whole := tensordict_utils.get_non_tensor_data(data, f"whole_{name}", None):
            tensordict_utils.assign_non_tensor(data, **{name: whole})
    if on_policy:
        data["old_log_probs"] = response_from_nested(model_output["log_probs"].detach(), data["response_mask"])
    return ppo_loss(config, model_output, data, dp_group)


class Shortcuts(PPOTrainer):
    log_probs_measured = False

    def _setup(self) -> None:
        super()._setup()
        self.on_policy = why_recompute_log_probs(self.config) is None
        self.skips_rows = why_train_on_all_rollouts(self.config) is None
        if self.on_policy or self.skips_rows:
            actor = omega_conf_to_dataclass(self.config.actor_rollout_ref.actor)
            self.actor_rollout_wg.set_loss_fn(functools.partial(shortcut_loss, actor, self.on_policy))

    def _compute_old_log_prob(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        """Even where it is redundant or bypassed, the pass runs now and then: nothing else shows a failed sync."""
        correction = self.config.algorithm.rollout_correction
        bypass = bool(correction and correction.bypass_mode)
        due = not self.log_probs_measured or self.global_steps % self.config.nanoverl.old_log_prob_every == 0
        self.log_probs_skipped = self.on_policy and not due
        if self.log_probs_skipped:
            return batch
        if due or not bypass:
            with overridden(correction, bypass_mode=False) if bypass else contextlib.nullcontext():
                batch = super()._compute_old_log_prob(batch, metrics)
            self.log_probs_measured = True
            if self.config.actor_rollout_ref.rollout.calculate_log_probs:
                fields = read(batch, "rollout_log_probs", "old_log_probs", "response_mask")
                metrics.update(self.check_sampler(*map(torch.cat, fields.values())))
        return super()._compute_old_log_prob(batch, metrics) if bypass else batch

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        if not self.log_probs_skipped:
            return super()._compute_advantage(batch, metrics)
        with overridden(self.config.algorithm, rollout_correction=None):  # which would read the missing values
            return super()._compute_advantage(batch, metrics)

    def _update_actor(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        if not self.skips_rows:
            return super()._update_actor(batch, metrics)
        actor, rollout = self.config.actor_rollout_ref.actor, self.config.actor_rollout_ref.rollout
        advantages, masks = read(batch, "advantages", "loss_mask").values()
        kept = self._rows_to_train(
            batch, [bool((row * mask).any()) for row, mask in zip(advantages, masks, strict=True)]
        )
        whole = (sum(int(mask.sum()) for mask in masks), actor.ppo_mini_batch_size * rollout.n)
        kept.extra_info.update({f"whole_{name}": size for name, size in zip(_WHOLE, whole, strict=True)})
        with overridden(actor, ppo_mini_batch_size=len(kept)), overridden(rollout, n=1):
            super()._update_actor(kept, metrics)
        metrics["training/tokens_skipped"] = 1 - sum(_lengths(kept)) / sum(_lengths(batch))
        return batch

    def _rows_to_train(self, batch: KVBatchMeta, has_gradient: list[bool]) -> KVBatchMeta:
        """Those with a gradient, and the shortest others until the ranks can share them.

        There is always one round, so that Adam and the learning rate move on as they would.
        """
        actor, lengths = self.config.actor_rollout_ref.actor, _lengths(batch)
        ranks = max(self.actor_rollout_wg._dispatch_info["actor"]) + 1
        multiple = ranks * (1 if actor.use_dynamic_bsz else actor.ppo_micro_batch_size_per_gpu)
        count = max(sum(has_gradient) + -sum(has_gradient) % multiple, multiple)
        order = sorted(range(len(batch)), key=lambda row: (not has_gradient[row], lengths[row]))
        kept = batch.select_keys([batch.keys[row] for row in order[:count]])
        workloads = calculate_workload(torch.tensor(_lengths(kept)))
        kept.reorder([row for rank in get_seqlen_balanced_partitions(workloads, ranks, True) for row in rank])
        return kept


def _lengths(batch: KVBatchMeta) -> list[int]:
    return [tag["seq_len"] for tag in batch.tags]
