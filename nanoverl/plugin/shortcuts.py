"""When a step may do less work than verl does. Each `why_` gives the reason against, or None if it is exact."""

from collections.abc import Sequence
from dataclasses import dataclass

from omegaconf import DictConfig

from nanoverl.config.tree import ACTOR

# Each token's or sequence's loss is a multiple of its own advantage, and depends on no other rollout.
_PROPORTIONAL_LOSSES = ("vanilla", "gspo", "gpg", "cispo", "sapo")
_ESTIMATORS_WITH_LOG_PROBS = ("optimal_token_baseline", "tir_optimal_token_baseline")


@dataclass(frozen=True)
class Shortcuts:
    config: DictConfig

    @property
    def on_policy(self) -> bool:
        return why_recompute_log_probs(self.config) is None

    @property
    def skips_rows(self) -> bool:
        return why_train_on_all_rollouts(self.config) is None

    def rows_to_train(self, has_gradient: Sequence[bool], lengths: Sequence[int], ranks: int) -> list[int]:
        """Those with a gradient, and the shortest others until the ranks can share them.

        There is always one round, so that Adam and the learning rate move on as they would.
        """
        actor = self.config.actor_rollout_ref.actor
        multiple = ranks * (1 if actor.use_dynamic_bsz else actor.ppo_micro_batch_size_per_gpu)
        count = max(sum(has_gradient) + -sum(has_gradient) % multiple, multiple)
        return sorted(range(len(lengths)), key=lambda row: (not has_gradient[row], lengths[row]))[:count]


def why_train_on_all_rollouts(config: DictConfig) -> str | None:
    actor = config.actor_rollout_ref.actor
    return _first(
        {"nanoverl.skip_zero_advantage=false": not config.nanoverl.skip_zero_advantage}
        | _against_both(config)
        | {
            f"{ACTOR}.use_kl_loss=true gives each a gradient": actor.use_kl_loss,
            f"{ACTOR}.entropy_coeff gives each a gradient": actor.entropy_coeff != 0,
            f"{ACTOR}.calculate_entropy=true measures each": actor.calculate_entropy,
            f"the loss {actor.policy_loss.loss_mode} may depend on each": (
                actor.policy_loss.loss_mode not in _PROPORTIONAL_LOSSES
            ),
            f"without {ACTOR}.loss_scale_factor, this loss_agg_mode divides by the longest of a micro-batch": (
                actor.loss_agg_mode == "seq-mean-token-sum-norm" and actor.loss_scale_factor is None
            ),
        }
    )


def why_recompute_log_probs(config: DictConfig) -> str | None:
    """In a step's only update, the old policy is the one being trained, whose values the update computes anyway."""
    algorithm, correction = config.algorithm, config.algorithm.rollout_correction or {}
    return _first(
        {"nanoverl.old_log_prob_every=1": config.nanoverl.old_log_prob_every == 1}
        | _against_both(config)
        | {
            f"{ACTOR}.ppo_epochs is above 1": config.actor_rollout_ref.actor.ppo_epochs > 1,
            "algorithm.use_kl_in_reward=true needs them first": algorithm.use_kl_in_reward,
            "the advantage estimator needs them first": algorithm.adv_estimator in _ESTIMATORS_WITH_LOG_PROBS,
            "algorithm.rollout_correction decides on them": any(
                correction.get(key) for key in ("bypass_mode", "rollout_is", "rollout_rs")
            ),
        }
    )


def _against_both(config: DictConfig) -> dict[str, bool]:
    trainer, actor = config.trainer, config.actor_rollout_ref.actor
    return {
        "only the synchronous V1 trainer can do without": not trainer.use_v1 or trainer.v1.trainer_mode != "sync",
        "only FSDP can do without": not str(actor.strategy).startswith("fsdp"),
        "distillation has a loss of its own": config.distillation.enabled,
        "a step has several mini-batches": actor.ppo_mini_batch_size < config.data.train_batch_size,
        "an agent loop of your own may fill several mini-batches": (
            config.actor_rollout_ref.rollout.agent.default_agent_loop != "nanoverl"
        ),
    }


def _first(reasons: dict[str, bool]) -> str | None:
    return next((reason for reason, applies in reasons.items() if applies), None)
