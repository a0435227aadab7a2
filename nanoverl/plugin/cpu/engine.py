"""verl's FSDP2 engines, without the two things in them that need an accelerator."""

from dataclasses import replace
from typing import Any

from transformers import AutoModelForTokenClassification
from verl.utils.distributed import initialize_global_process_group_ray
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead, FSDPEngineWithValueHead


def join_process_group() -> None:
    """Before verl does: it would ask for the backend "cpu:gloo,cpu:gloo", but it keeps a group that exists."""
    initialize_global_process_group_ray(backend="gloo")


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
class CpuPolicyEngine(FSDPEngineWithLMHead):
    engine_config: Any

    def _build_fsdp_module(self, module: Any) -> Any:
        """Shard the reference model as if it trained, or verl moves it to pinned memory."""
        configured, self.engine_config = self.engine_config, replace(self.engine_config, forward_only=False)
        sharded = super()._build_fsdp_module(module)
        self.engine_config = configured
        return sharded


@EngineRegistry.register(model_type="value_model", backend="fsdp2", device="cpu")
class CpuCriticEngine(FSDPEngineWithValueHead):
    def _build_module(self) -> Any:
        """Load the critic as verl does, but not with flash attention."""
        model = self.model_config
        model.hf_config.update({"num_labels": 1, "classifier_dropout": 0.0})
        critic = AutoModelForTokenClassification.from_pretrained(
            model.local_path,
            config=model.hf_config,
            dtype=PrecisionType.to_dtype(self.engine_config.model_dtype),
            trust_remote_code=model.trust_remote_code,
        )
        if model.enable_gradient_checkpointing:
            critic.gradient_checkpointing_enable({"use_reentrant": False})
        return critic
