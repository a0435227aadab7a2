"""Connects the CPU server to verl: one server for each rank, fed with weights by that rank."""

from collections.abc import Iterable
from typing import Any

import ray
import torch
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica

from nanoverl.plugin.cpu.server import CpuServer


def server_name(rank: int) -> str:
    return f"nanoverl_cpu_server_{rank}"


class CpuReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_address = server_name(self.replica_rank)  # there is no HTTP: verl uses it as a key
        actor = ray.remote(CpuServer).options(
            name=self._server_address, num_cpus=0, max_concurrency=self.max_concurrency
        )
        self._server_handle = actor.remote(self.config, self.model_config, self.replica_rank)
        self.servers = [self._server_handle]


class WeightSender(BaseRollout):
    """The part of the rollout that lives in a training worker."""

    async def update_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None, **_: Any
    ) -> None:
        dtype = PrecisionType.to_dtype(self.config.dtype)
        # Gathering is a collective, so every rank reads all the weights.
        whole = {name: tensor.to(dtype) if tensor.is_floating_point() else tensor for name, tensor in weights}
        await self._server().load_weights.remote(whole, global_steps)
        if not self.config.free_cache_engine:  # verl then never calls resume
            await self._server().wake_up.remote()

    async def resume(self, tags: list[str]) -> None:
        if "kv_cache" in tags:  # the last of what verl wakes
            await self._server().wake_up.remote()

    async def release(self) -> None:
        await self._server().sleep.remote()

    def _server(self) -> Any:
        return ray.get_actor(server_name(torch.distributed.get_rank()))
