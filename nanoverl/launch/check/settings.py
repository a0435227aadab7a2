"""Checks on the config's own numbers."""

import math
from typing import Any

from omegaconf import OmegaConf

from nanoverl.config.schedule import plan_schedule
from nanoverl.config.tree import ACTOR, REF, ROLLOUT
from nanoverl.launch.check.report import Report

_COUNTS = (
    *("data.train_batch_size", "data.max_prompt_length", "data.max_response_length", "reward.num_workers"),
    *("trainer.nnodes", "trainer.n_gpus_per_node", f"{ACTOR}.ppo_mini_batch_size", f"{ACTOR}.ppo_epochs"),
    *(f"{ROLLOUT}.{name}" for name in ("n", "val_kwargs.n", "tensor_model_parallel_size", "agent.num_workers")),
    f"{ACTOR}.ppo_max_token_len_per_gpu",
)
_OPTIONAL_COUNTS = ("trainer.total_training_steps", f"{ACTOR}.ppo_micro_batch_size_per_gpu", f"{ROLLOUT}.max_model_len")
_RANGES = {
    "trainer.total_epochs": (lambda value: value > 0, "above 0"),
    "trainer.save_freq": (lambda value: value < 1 or value == int(value), "a number of steps, or a fraction below 1"),
    "trainer.test_freq": (lambda value: value < 1 or value == int(value), "a number of steps, or a fraction below 1"),
    f"{ACTOR}.optim.lr": (lambda value: value >= 0, "at least 0"),
    f"{ROLLOUT}.temperature": (lambda value: value > 0, "above 0, as training divides logits by it"),
    f"{ROLLOUT}.top_p": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    f"{ROLLOUT}.gpu_memory_utilization": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    f"{ROLLOUT}.val_kwargs.temperature": (lambda value: value >= 0, "at least 0"),
    f"{ROLLOUT}.val_kwargs.top_p": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "nanoverl.max_failed_share": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "nanoverl.saved_rollout_characters": (lambda value: value >= 0, "at least 0"),
}
_NEED_GROUPS = ("grpo", "rloo", "opo", "gpg", "gdpo", "reinforce_plus_plus_baseline")


def check_ranges(report: Report) -> None:
    for key in (*_COUNTS, *_OPTIONAL_COUNTS):
        value = OmegaConf.select(report.config, key)
        if not (type(value) is int and value >= 1) and not (value is None and key in _OPTIONAL_COUNTS):
            report.errors.append(f"{key} must be a whole number of at least 1, not {value}")
    for key, (holds, wording) in _RANGES.items():
        value = OmegaConf.select(report.config, key)
        if not (isinstance(value, int | float) and math.isfinite(value) and holds(value)):
            report.errors.append(f"{key} must be {wording}, not {value}")


def check_settings(report: Report, with_critic: bool) -> None:
    config = report.config
    rollout, estimator = config.actor_rollout_ref.rollout, str(config.algorithm.adv_estimator)
    if rollout.n == 1 and estimator.startswith(_NEED_GROUPS):
        report.errors.append(
            f"algorithm.adv_estimator={estimator} compares the samples of a prompt, and {ROLLOUT}.n is 1: "
            "nothing would be learned. Use 8 or 16"
        )
    if rollout.val_kwargs.n > 1 and rollout.val_kwargs.temperature == 0:
        report.warnings.append(
            f"{ROLLOUT}.val_kwargs.temperature is 0, so its {rollout.val_kwargs.n} samples are equal"
        )
    if config.trainer.val_only and not config.trainer.val_before_train:
        report.errors.append("trainer.val_only=true would train, unless trainer.val_before_train=true too")
    if not {"model", "hf_model"} & set(config.actor_rollout_ref.actor.checkpoint.save_contents):
        report.errors.append(f"{ACTOR}.checkpoint.save_contents has no model, so the run would keep nothing")
    if not config.trainer.use_v1:
        asked = {
            "nanoverl.mask_truncated": config.nanoverl.mask_truncated,
            "algorithm.filter_groups.enable": config.algorithm.filter_groups.enable,
            "trainer.checkpoint_callback_class": config.trainer.checkpoint_callback_class,
        }
        report.errors += [f"{key} needs trainer.use_v1=true" for key, on in asked.items() if on]
    for role in (ACTOR, "critic") if with_critic else (ACTOR,):
        _check_batches(report, role)
    _check_gpu_shares(report)


def _sequence_parallel(report: Report, role: str) -> int:
    engine = "fsdp_config" if role == ACTOR else "fsdp"
    keys = (f"{role}.ulysses_sequence_parallel_size", f"{role}.{engine}.ulysses_sequence_parallel_size")
    return max(OmegaConf.select(report.config, key) or 1 for key in keys)


def _check_batches(report: Report, role: str) -> None:
    config, section = report.config, OmegaConf.select(report.config, role)
    prompts, mini, samples = (
        config.data.train_batch_size,
        section.ppo_mini_batch_size,
        config.actor_rollout_ref.rollout.n,
    )
    if prompts % mini:
        report.errors.append(f"data.train_batch_size={prompts} must be a multiple of {role}.ppo_mini_batch_size={mini}")
    if not str(section.strategy).startswith("fsdp"):  # the other engines split a batch in ways of their own
        return
    gpus, parallel = config.trainer.nnodes * config.trainer.n_gpus_per_node, _sequence_parallel(report, role)
    ranks, micro = gpus // parallel, section.ppo_micro_batch_size_per_gpu
    update = f"the {mini * samples} rollouts of an update ({role}.ppo_mini_batch_size={mini} x {ROLLOUT}.n={samples})"
    if gpus % parallel:
        report.errors.append(f"{role}'s ulysses_sequence_parallel_size={parallel} must divide the {gpus} GPUs")
    elif mini * samples % ranks:
        report.errors.append(f"{update} are not divisible by the {ranks} GPUs that share them")
    elif micro and not section.use_dynamic_bsz and mini * samples // ranks % micro:
        report.errors.append(
            f"{update}, on {ranks} GPUs, are not divisible by {role}.ppo_micro_batch_size_per_gpu={micro}"
        )

    budgets = [f"{role}.ppo_max_token_len_per_gpu"]
    if role == ACTOR:
        budgets += [f"{each}.log_prob_max_token_len_per_gpu" for each in (ROLLOUT, REF)]
    length = config.data.max_prompt_length + config.data.max_response_length
    for key in budgets if section.use_dynamic_bsz else ():
        if (budget := OmegaConf.select(config, key)) * parallel < length:
            report.errors.append(f"{key}={budget} is below prompt + response, {length} tokens: one must fit whole")
            break  # the others follow the first, unless they were set
    for each in (ROLLOUT, REF) if role == ACTOR and not section.use_dynamic_bsz else ():
        size = OmegaConf.select(config, key := f"{each}.log_prob_micro_batch_size_per_gpu")
        if size not in (None, micro) and prompts * samples % (max(size, 1) * max(ranks, 1)):
            report.errors.append(f"a step's {prompts * samples} rollouts on {ranks} GPUs don't divide by {key}={size}")


def _check_gpu_shares(report: Report) -> None:
    config, rollout = report.config, report.config.actor_rollout_ref.rollout
    gpus = config.trainer.nnodes * config.trainer.n_gpus_per_node
    if gpus % (rollout.tensor_model_parallel_size * rollout.data_parallel_size):
        report.errors.append(
            f"the {gpus} GPUs are not divisible by {ROLLOUT}.tensor_model_parallel_size="
            f"{rollout.tensor_model_parallel_size}"
        )
    rollouts = config.data.train_batch_size * rollout.n
    if not config.trainer.use_v1 and rollouts % rollout.agent.num_workers:
        report.errors.append(
            f"with trainer.use_v1=false, a step's {rollouts} rollouts must be divisible by "
            f"{ROLLOUT}.agent.num_workers={rollout.agent.num_workers}"
        )


def check_context(report: Report, hf_config: Any) -> None:
    config, text_config = report.config, hf_config.get_text_config()
    rollout = config.actor_rollout_ref.rollout
    length = config.data.max_prompt_length + config.data.max_response_length
    windows = {
        "the model's context window (max_position_embeddings)": getattr(text_config, "max_position_embeddings", None),
        f"{ROLLOUT}.max_model_len": rollout.max_model_len,
    }
    for name, window in windows.items():
        if window and window < length:
            report.errors.append(
                f"{name} is {window} tokens, below data.max_prompt_length + data.max_response_length = {length}"
            )
    heads = getattr(text_config, "num_attention_heads", None)
    if heads and heads % rollout.tensor_model_parallel_size:
        report.errors.append(
            f"the model's {heads} attention heads are not divisible by {ROLLOUT}.tensor_model_parallel_size="
            f"{rollout.tensor_model_parallel_size}"
        )


def check_steps(report: Report, rows: int) -> None:
    config, actor = report.config, report.config.actor_rollout_ref.actor
    prompts, samples = config.data.train_batch_size, config.actor_rollout_ref.rollout.n
    if rows < prompts:
        report.errors.append(f"{rows} training rows can't fill a batch of data.train_batch_size={prompts}")
        return
    schedule = report.schedule = plan_schedule(config.trainer, rows // prompts)
    updates = math.ceil(prompts / actor.ppo_mini_batch_size) * actor.ppo_epochs
    validation = f"validates every {schedule.test_freq}" if schedule.test_freq > 0 else "does not validate on the way"
    report.facts += [
        f"Each step: {prompts} prompts x {samples} samples = {prompts * samples} rollouts, {updates} update(s)",
        f"In all: {schedule.steps} steps ({schedule.steps / (rows // prompts):.2g} epochs of {rows} rows); "
        f"saves every {schedule.save_freq}, {validation}",
    ]
    if (asked := config.trainer.total_training_steps) and asked > schedule.steps:
        report.warnings.append(
            f"trainer.total_epochs={config.trainer.total_epochs} ends the run after {schedule.steps} steps, before "
            f"trainer.total_training_steps={asked}"
        )
