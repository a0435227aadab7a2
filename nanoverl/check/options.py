"""Checks on options that can't go together."""

from omegaconf import OmegaConf

from nanoverl.check.findings import Findings, detail, error, warning
from nanoverl.check.plan import Plan
from nanoverl.config.inert import ASYNC_MODES
from nanoverl.config.tree import ACTOR, MODEL, REF, ROLLOUT
from nanoverl.config.vllm import why_log_probs_differ
from nanoverl.plugin.shortcuts import why_recompute_log_probs, why_train_on_all_rollouts

_MODES = ("sync", *ASYNC_MODES)
_NEEDS_V1 = (
    "nanoverl.mask_truncated",
    "nanoverl.mask_void_turns",
    "nanoverl.prompt_skipping",
    "algorithm.filter_groups.enable",
    "trainer.checkpoint_callback_class",
)
_NEED_GROUPS = ("grpo", "rloo", "opo", "gpg", "gdpo", "reinforce_plus_plus_baseline")


def check_algorithm(plan: Plan) -> Findings:
    config, trainer, estimator = plan.config, plan.config.trainer, str(plan.config.algorithm.adv_estimator)
    for key in _NEEDS_V1:
        if OmegaConf.select(config, key) and not trainer.use_v1:
            yield error("needs-v1", f"{key} needs trainer.use_v1=true")
    if config.actor_rollout_ref.rollout.n == 1 and estimator.startswith(_NEED_GROUPS):
        message = f"algorithm.adv_estimator={estimator} compares the samples of a prompt, and {ROLLOUT}.n is 1"
        yield error("one-sample", f"{message}: no reward has a baseline. Use 8 or 16")
    if trainer.use_v1 and estimator in ("remax", "gdpo"):
        yield error("needs-legacy-trainer", f"algorithm.adv_estimator={estimator} needs trainer.use_v1=false")
    if (mode := trainer.v1.trainer_mode) not in _MODES:
        yield error("unknown-trainer-mode", f"trainer.v1.trainer_mode={mode} is not one of: {', '.join(_MODES)}")
    elif mode != "sync" and not trainer.use_v1:
        yield error("needs-v1", f"trainer.v1.trainer_mode={mode} needs trainer.use_v1=true")
    if trainer.val_only and not trainer.val_before_train:
        yield error("val-only-trains", "trainer.val_only=true would train, unless trainer.val_before_train=true too")
    scorer = config.reward.reward_model
    if scorer.enable and (not scorer.model_path or OmegaConf.is_missing(scorer.rollout, "name")):
        yield error("no-reward-model", "reward.reward_model.enable=true needs its model_path and its rollout.name")
    if config.algorithm.filter_groups.enable and scorer.enable and not scorer.enable_resource_pool:
        message = "algorithm.filter_groups needs rewards while it samples: set reward.reward_model.enable_resource_pool"
        yield error("filter-before-reward", message)
    bypass = "algorithm.rollout_correction.bypass_mode"
    if OmegaConf.select(config, bypass) and not config.actor_rollout_ref.rollout.calculate_log_probs:
        yield error("bypass-without-log-probs", f"{bypass}=true needs {ROLLOUT}.calculate_log_probs=true")


def check_skipping(plan: Plan) -> Findings:
    config, key = plan.config, "nanoverl.prompt_skipping"
    if not config.nanoverl.prompt_skipping:
        return
    if not config.nanoverl.rewards or config.actor_rollout_ref.rollout.n == 1:
        message = f"{key} looks at the scores within a group, so it needs nanoverl.rewards and {ROLLOUT}.n above 1"
        yield error("skipping-needs-groups", message)
    rows, replaces = plan.train_size, config.algorithm.filter_groups.enable
    if rows and plan.steps and plan.steps * config.data.train_batch_size <= rows and not replaces:
        yield warning("skipping-idle", f"{key} will have no effect, as in one epoch no problem comes up twice")


def check_engine(plan: Plan) -> Findings:
    """FSDP or Megatron, with LoRA, and what they save."""
    actor, model = plan.config.actor_rollout_ref.actor, plan.config.actor_rollout_ref.model
    on_megatron, saved, key = (
        "megatron" in actor,
        set(actor.checkpoint.save_contents),
        f"{ACTOR}.checkpoint.save_contents",
    )
    if "fsdp_config" in actor and not (name := str(actor.strategy)).startswith("fsdp"):
        yield error("engine-keys", f"{ACTOR}.strategy={name} needs that engine's keys: use model_engine={name} instead")
    if on_megatron and model.lora_rank:
        yield error("wrong-lora-key", f"Megatron ignores {MODEL}.lora_rank. Set it to 0: its own key is lora.rank")
    if not on_megatron and model.lora.rank and not model.lora_rank:
        yield error("wrong-lora-key", f"only Megatron reads {MODEL}.lora.rank. Set lora_rank instead")
    adapter_key = f"{MODEL}.lora_adapter_path"
    if not on_megatron and model.lora_adapter_path and not model.lora_rank and adapter_key not in plan.missing_paths:
        yield error("adapter-without-rank", f"verl loads {adapter_key} only if {MODEL}.lora_rank is set to its rank")
    if on_megatron and model.lora.rank > 0:
        outcome = "the run will end with an error, and keep its adapter"
        yield warning("lora-unexportable", f"model/ can't be made from Megatron's LoRA checkpoints: {outcome}")
    if {"model", "hf_model"}.isdisjoint(saved):
        yield error("model-not-saved", f"{key} has no model, so the run would keep nothing")
    if (model.lora_rank or model.lora_adapter_path) and "model" not in saved:
        yield error("adapter-not-saved", f"with LoRA, {key} needs model: verl's hf_model has no usable adapter")
    if on_megatron and actor.megatron.use_dist_checkpointing and "hf_model" not in saved:
        yield error("unexportable", f"with use_dist_checkpointing, {key} needs hf_model, or nothing can be exported")
    if not {"model", "optimizer", "extra"} <= saved:
        yield warning("unresumable", f"{key} lacks one of model, optimizer and extra, so the run can't be resumed")


def check_sampler(plan: Plan) -> Findings:
    config, data, trainer = plan.config, plan.config.data, plan.config.trainer
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    if (rollout.prompt_length, rollout.response_length) != (data.max_prompt_length, data.max_response_length):
        message = f"set data.max_prompt_length and data.max_response_length: {ROLLOUT}'s own lengths must follow them"
        yield error("lengths-differ", message)
    if trainer.use_v1 and trainer.v1.trainer_mode == "separate_async":
        needs = {
            f"data.train_batch_size to be its parameter_sync_step x {ACTOR}.ppo_mini_batch_size": (
                data.train_batch_size == trainer.v1.separate_async.parameter_sync_step * actor.ppo_mini_batch_size
            ),
            f"{ROLLOUT}.nnodes and n_gpus_per_node above 0": rollout.nnodes and rollout.n_gpus_per_node,
            f"another {ROLLOUT}.checkpoint_engine.backend, such as nccl, with `pip install 'verl[cupy-cu130]'`": (
                rollout.checkpoint_engine.backend != "naive"
            ),
        }
        yield from (error("separate-async", f"separate_async needs {need}") for need, met in needs.items() if not met)
    if rollout.name == "vllm" and not rollout.free_cache_engine:
        message = f"with {ROLLOUT}.free_cache_engine=false, vLLM keeps its share of each GPU during updates and saves"
        yield warning("vllm-stays-awake", message)
    if (samples := rollout.val_kwargs.n) > 1 and rollout.val_kwargs.temperature == 0:
        yield warning("equal-samples", f"{ROLLOUT}.val_kwargs.temperature is 0, so its {samples} samples are equal")
    unchecked = why_log_probs_differ(config) if rollout.calculate_log_probs else f"{ROLLOUT}.calculate_log_probs=false"
    if config.nanoverl.max_sampler_kl is not None and unchecked:
        yield warning("sync-unwatched", f"with {unchecked}, a failed weight sync would go unnoticed")


def check_with_verl(plan: Plan) -> Findings:
    from nanoverl.plugin.preflight import verl_objections

    has_critics_files = not any(key.startswith("critic.") for key in plan.missing_paths)
    yield from verl_objections(plan.config, with_model=plan.model is not None and has_critics_files)


def check_checkpoint_options(plan: Plan) -> Findings:
    refused = {"async_save": "verl never says when such a save is whole", "save_lora_only": "verl can't export it"}
    for section in (f"{ACTOR}.checkpoint", "critic.checkpoint", "checkpoint"):
        for name, reason in refused.items():
            if OmegaConf.select(plan.config, f"{section}.{name}"):
                yield error("unsupported-option", f"{section}.{name} is not supported, as {reason}. Set it to false")


def check_reference_refresh(plan: Plan) -> Findings:
    config, refresh = plan.config, plan.config.nanoverl.reference_refresh
    actor, model, reference = (OmegaConf.select(config, key) for key in (ACTOR, MODEL, REF))
    if not refresh.every:
        if refresh.alpha != 1:
            yield error("refresh-without-every", "nanoverl.reference_refresh.alpha has no effect without its `every`")
        return
    needs = {
        f"a reference: set {ACTOR}.use_kl_loss=true": actor.use_kl_loss or config.algorithm.use_kl_in_reward,
        "the synchronous V1 trainer": config.trainer.use_v1 and config.trainer.v1.trainer_mode == "sync",
        "full training: with LoRA, the reference is the frozen base": not (model.lora_rank or model.lora_adapter_path),
        "fsdp2, with one fsdp_size for actor and reference": (
            actor.strategy == reference.strategy == "fsdp2"
            and actor.fsdp_config.fsdp_size == reference.fsdp_config.fsdp_size
        ),
    }
    for need in (need for need, met in needs.items() if not met):
        yield error("refresh-impossible", f"nanoverl.reference_refresh needs {need}")


def describe_shortcuts(plan: Plan) -> Findings:
    all_rollouts, recompute = why_train_on_all_rollouts(plan.config), why_recompute_log_probs(plan.config)
    every = plan.config.nanoverl.old_log_prob_every
    fate = f"trained on too, as {all_rollouts}" if all_rollouts else "left out"
    yield detail("zero-advantage", f"Speed: rollouts with no advantage are {fate}")
    interval = f"step, as {recompute}" if recompute else f"{every} steps"
    yield detail("old-log-probs", f"Speed: the pass for old log-probabilities runs every {interval}")
