"""verl's SFT trainer has a config tree of its own, with `model`, `engine` and `optim` at the top."""

from collections.abc import Iterable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from nanoverl.config.device import CPU_BATCH_TOKENS, count_gpus, cpu_has_bf16, cpu_ranks, put_required
from nanoverl.config.recipe import Layer
from nanoverl.config.tree import MODEL, Tree, get, put


def is_sft(config: DictConfig | Tree) -> bool:
    return "engine" in config


def model_key(config: DictConfig | Tree) -> str:
    return "model" if is_sft(config) else MODEL


def model_section(config: DictConfig) -> DictConfig:
    return OmegaConf.select(config, model_key(config))


def sets_sft_keys(layers: Iterable[Layer]) -> bool:
    return any(each.key.startswith(("model.", "engine.", "optim.")) for layer in layers for each in layer.settings)


def choose_sft_device(tree: Tree, given: set[str], notices: list[str]) -> None:
    if get(tree, "trainer.device") == "auto":
        put(tree, "trainer.device", "cuda" if count_gpus() else "cpu")
    if get(tree, "trainer.device") != "cpu":
        return
    off = ("use_torch_compile", "param_offload", "optimizer_offload", "offload_policy")
    keys: dict[str, Any] = cpu_ranks(tree) | {f"engine.{name}": False for name in off}
    keys |= {"engine.strategy": "fsdp2", "engine.ulysses_sequence_parallel_size": 1, "data.num_workers": 0}
    off = ("use_liger", "use_fused_kernels", "enable_activation_offload", "use_remove_padding")
    keys |= {f"model.{name}": False for name in off} | {"model.override_config.attn_implementation": "sdpa"}
    if not cpu_has_bf16():
        keys["engine.mixed_precision.param_dtype"] = "fp32"
    if "data.max_token_len_per_gpu" not in given and isinstance(length := get(tree, "data.max_length"), int):
        keys["data.max_token_len_per_gpu"] = max(length, CPU_BATCH_TOKENS)
    put_required(tree, keys, given, notices)
