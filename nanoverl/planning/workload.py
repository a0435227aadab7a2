"""What an estimate needs of a config, in the same terms for RL and for fine-tuning."""

from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from nanoverl.config.cluster import billed_gpus
from nanoverl.config.schedule import Schedule
from nanoverl.config.servers import uses_servers
from nanoverl.config.tree import has_critic, is_sft, model_section
from nanoverl.config.vllm import context_limit, engine_argument
from nanoverl.planning.lengths import Lengths, evaluated, guessed
from nanoverl.planning.shape import Shape
from nanoverl.plugin.shortcuts import Shortcuts

USUAL_PROMPT = 100  # tokens


@dataclass(frozen=True)
class Sampler:
    gpus: int
    is_apart: bool  # from the trainer's GPUs
    stays_awake: bool
    share: float  # of a GPU's memory
    share_key: str
    tensor_parallel: int
    context: int
    at_once: int
    is_eager: bool
    is_async: bool
    refills: bool  # in place of flat groups
    validation_samples: int


@dataclass(frozen=True)
class Workload:
    shape: Shape
    gpus: int
    billed_gpus: int
    shards: int
    samples: int  # of a step
    mini_batch: int  # likewise in sequences
    epochs: int
    prompt_limit: int
    response_limit: int
    lengths: tuple[Lengths, Lengths]
    measured: bool  # the lengths
    budget: int | None  # tokens in a micro-batch, on one GPU
    micro_batch: int | None  # or else sequences
    forward_budget: int | None
    sequence_parallel: int
    half_precision: bool  # of the weights, the gradients and Adam
    lora: bool
    checkpointing: bool
    fused: bool
    offloads_weights: bool = False  # between the phases
    offloads_adam: bool = False
    offloads_always: bool = False
    critic: bool = False
    forward_passes: float = 0  # besides the update
    sampler: Sampler | None = None

    @property
    def prompt(self) -> int:
        return min(self.prompt_limit, USUAL_PROMPT)

    @property
    def limit(self) -> int:
        return self.prompt_limit + self.response_limit


@dataclass(frozen=True)
class Extent:
    """How long the run is, at least and at most."""

    schedules: tuple[Schedule, Schedule]
    validation_rows: int
    validates_first: bool
    guesses: tuple[str, ...] = ()


def uses_fsdp(config: DictConfig) -> bool:
    return str((config.engine if is_sft(config) else config.actor_rollout_ref.actor).strategy).startswith("fsdp")


def workload_of(config: DictConfig, shape: Shape, evaluation: Path | None = None) -> Workload:
    data, model, gpus = config.data, model_section(config), config.trainer.nnodes * config.trainer.n_gpus_per_node
    limit = data.max_length if is_sft(config) else data.max_response_length
    engine = config.engine if is_sft(config) else config.actor_rollout_ref.actor.get("fsdp_config") or {}
    shared = {
        "shape": shape,
        "gpus": gpus,
        "billed_gpus": billed_gpus(config),
        "shards": size if 0 < (size := engine.get("fsdp_size") or 0) < gpus else gpus,
        "response_limit": limit,
        "lengths": evaluated(evaluation, limit) if evaluation else guessed(limit),
        "measured": bool(evaluation),
        "half_precision": engine.get("model_dtype") in ("bf16", "bfloat16", "fp16", "float16"),
        "lora": bool(model.lora_rank),
        "checkpointing": model.enable_gradient_checkpointing,
        "fused": model.use_fused_kernels,
        "offloads_always": bool(engine.get("offload_policy")),
    }
    parallel = engine.get("ulysses_sequence_parallel_size") or 1
    if is_sft(config):
        budget, micro = (
            (data.max_token_len_per_gpu, None) if data.use_dynamic_bsz else (None, data.micro_batch_size_per_gpu)
        )
        sizes = {"samples": data.train_batch_size, "mini_batch": data.train_batch_size, "epochs": 1, "prompt_limit": 0}
        return Workload(
            **shared, **sizes, budget=budget, micro_batch=micro, forward_budget=None, sequence_parallel=parallel
        )
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    old_log_probs = 1 / config.nanoverl.old_log_prob_every if Shortcuts(config).on_policy else 1
    return Workload(
        **shared,
        samples=data.train_batch_size * rollout.n,
        mini_batch=actor.ppo_mini_batch_size * rollout.n,
        epochs=actor.ppo_epochs,
        prompt_limit=data.max_prompt_length,
        budget=actor.ppo_max_token_len_per_gpu if actor.use_dynamic_bsz else None,
        micro_batch=None if actor.use_dynamic_bsz else actor.ppo_micro_batch_size_per_gpu or 1,
        forward_budget=rollout.log_prob_max_token_len_per_gpu if rollout.log_prob_use_dynamic_bsz else None,
        sequence_parallel=max(parallel, actor.get("ulysses_sequence_parallel_size") or 1),
        offloads_weights=bool(engine.get("param_offload")),
        offloads_adam=bool(engine.get("optimizer_offload")),
        critic=has_critic(config),
        forward_passes=old_log_probs
        + bool(actor.use_kl_loss or config.algorithm.use_kl_in_reward)
        + has_critic(config),
        sampler=_sampler(config, shape, gpus),
    )


def _sampler(config: DictConfig, shape: Shape, gpus: int) -> Sampler:
    rollout, mode = config.actor_rollout_ref.rollout, config.trainer.v1.trainer_mode
    own_gpus = config.nanoverl.servers.nodes * config.trainer.n_gpus_per_node
    own_gpus += rollout.nnodes * rollout.n_gpus_per_node * (mode == "separate_async")
    share_key, share = engine_argument(config, "gpu_memory_utilization")
    return Sampler(
        gpus=own_gpus or gpus,
        is_apart=uses_servers(config),
        stays_awake=not (
            uses_servers(config) or (rollout.free_cache_engine and rollout.get("enable_sleep_mode", True))
        ),
        share=share,
        share_key=share_key,
        tensor_parallel=rollout.tensor_model_parallel_size,
        context=context_limit(config)
        or shape.window
        or config.data.max_prompt_length + config.data.max_response_length,
        at_once=engine_argument(config, "max_num_seqs")[1],
        is_eager=bool(engine_argument(config, "enforce_eager")[1]),
        is_async=mode != "sync",
        refills=bool(config.algorithm.filter_groups.enable),
        validation_samples=rollout.val_kwargs.n,
    )
