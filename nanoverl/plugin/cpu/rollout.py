"""Connects the CPU server to verl. All replicas share one server, so a sample does not depend on its routing."""

from collections.abc import Iterable
from typing import Any

import ray
import torch
from tensordict import TensorDict
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica

from nanoverl.plugin.cpu.server import CpuServer

SERVER = "nanoverl_cpu_server"


class CpuReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_address = f"{SERVER}_{self.replica_rank}"  # there is no HTTP: verl uses it as a key
        # A request that could not enter would keep the server waiting for the rest of its batch.
        actor = ray.remote(CpuServer).options(name=SERVER, get_if_exists=True, num_cpus=0, max_concurrency=1 << 20)
        self._server_handle = actor.remote(self.config, self.model_config)
        self.servers = [self._server_handle]


class AnnouncingManager(AgentLoopManagerTQ):
    """Tells the server how many requests a batch will bring."""

    def generate_sequences(self, prompts: TensorDict) -> None:
        validating = "validate" in prompts and bool(prompts["validate"])
        samples = self.rollout_config.val_kwargs.n if validating else self.rollout_config.n
        ray.get(ray.get_actor(SERVER).expect.remote(len(prompts) * samples, validating))
        super().generate_sequences(prompts)


class WeightSender(BaseRollout):
    """The part of the rollout that lives in a training worker."""

    async def update_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None, **_: Any
    ) -> None:
        dtype = PrecisionType.to_dtype(self.config.dtype)
        is_tied = getattr(self.model_config.hf_config, "tie_word_embeddings", False)
        # Gathering is a collective, so every rank reads all the weights.
        whole = {
            name: tensor.to(dtype) if tensor.is_floating_point() else tensor
            for name, tensor in weights
            if not (is_tied and name == "lm_head.weight")  # as in vLLM, the embedding serves for it
        }
        if torch.distributed.get_rank() == 0:
            await self._server().load_weights.remote(whole, global_steps)
        if not self.config.free_cache_engine:  # verl then never calls resume
            await self._server().wake_up.remote()

    async def resume(self, tags: list[str]) -> None:
        if "kv_cache" in tags:  # the last of what verl wakes
            await self._server().wake_up.remote()

    async def release(self) -> None:
        await self._server().sleep.remote()

    def _server(self) -> Any:
        return ray.get_actor(SERVER)
