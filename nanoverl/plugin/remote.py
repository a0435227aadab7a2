"""The rollout back end `sglang_remote`. A run that uses it names this module in VERL_USE_EXTERNAL_MODULES."""

import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ray
import torch
from omegaconf import DictConfig
from safetensors.torch import save_file
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.rollout.base import _ROLLOUT_REGISTRY, BaseRollout
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry, TokenOutput

from nanoverl.config.servers import REMOTE_ROLLOUT
from nanoverl.formats import write_json
from nanoverl.generation.sglang import Servers, Weights
from nanoverl.generation.text import end_token_ids
from nanoverl.runs.folder import SERVER_WEIGHTS

CLIENT = "nanoverl_sglang_client"
MAX_REQUESTS = 4096
SHARD_BYTES = 4 << 30  # what the first rank holds in memory at a time


class ServersActor:
    """The one Ray actor that talks to the servers. To verl it is each replica's server."""

    async def start(self, config: DictConfig) -> None:
        model, options = omega_conf_to_dataclass(config.actor_rollout_ref.model), config.nanoverl.servers
        self.rollout, self.end_ids = (
            config.actor_rollout_ref.rollout,
            end_token_ids(model.tokenizer, model.generation_config),
        )
        self.root, self.step = Path(config.trainer.default_local_dir, SERVER_WEIGHTS), 0
        self.attempt = secrets.token_hex(4)  # a server may still hold the same step of an earlier attempt
        patience = {"wait_seconds": options.wait_seconds, "timeout": options.timeout}
        self.servers = Servers(list(options.urls), vocabulary=len(model.tokenizer), **patience)

    async def folder_for(self, step: int) -> Path:
        return self.root / f"step-{step}-{self.attempt}"

    async def load(self, step: int) -> None:
        folder, self.step = await self.folder_for(step), step
        await self.servers.load(Weights(str(folder), folder.name))
        for old in set(self.root.iterdir()) - {folder}:
            shutil.rmtree(old, ignore_errors=True)

    async def sleep(self) -> None:
        """The servers have GPUs of their own, so they need not make room."""

    async def generate(
        self, request_id: str, prompt_ids: list[int], sampling_params: dict, **media: Any
    ) -> TokenOutput:
        if any(media.values()):
            raise ValueError(f"{REMOTE_ROLLOUT} takes text only")
        params = {"ignore_eos": self.rollout.ignore_eos, **sampling_params}
        with_log_probs = params.pop("logprobs", False)
        limit = params.pop("max_tokens", None) or params.get("max_new_tokens") or self.rollout.response_length
        params |= {"max_new_tokens": limit, "top_k": params.get("top_k") or -1, "stop_token_ids": sorted(self.end_ids)}
        ids, log_probs = await self.servers.generate(prompt_ids, params)
        return TokenOutput(
            token_ids=ids,
            log_probs=log_probs if with_log_probs else None,
            stop_reason="completed",
            extra_fields={"global_steps": self.step},
        )


def start_client(config: DictConfig) -> Any:
    client = ray.remote(ServersActor).options(name=CLIENT, num_cpus=0, max_concurrency=MAX_REQUESTS).remote()
    ray.get(client.start.remote(config))
    return client


class RemoteReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_address, self._server_handle = f"{CLIENT}_{self.replica_rank}", ray.get_actor(CLIENT)
        self.servers = [self._server_handle]


class WeightWriter(BaseRollout):
    """The part in a training worker. The trainer has the servers load the folder: a rank that failed at that would
    leave the others waiting, and no checkpoint could be saved."""

    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int, **_: Any) -> None:
        if torch.distributed.get_rank():
            for _weight in weights:  # gathering is a collective, so every rank reads them all
                pass
            return
        folder = await ray.get_actor(CLIENT).folder_for.remote(global_steps)
        write_weights(weights, folder, PrecisionType.to_dtype(self.config.dtype))
        self.model_config.hf_config.save_pretrained(folder)

    async def resume(self, tags: list[str]) -> None:
        """There is no engine on this GPU to wake."""

    async def release(self) -> None:
        """Nor one to put to sleep."""


def write_weights(weights: Iterable[tuple[str, torch.Tensor]], folder: Path, dtype: torch.dtype) -> None:
    """In Hugging Face's layout. No server hears of the folder before it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, str] = {}
    shard: dict[str, torch.Tensor] = {}

    def flush() -> None:
        path = folder / f"model-{len(set(files.values())) + 1:05}.safetensors"
        save_file(shard, path, {"format": "pt"})
        path.chmod(folder.stat().st_mode & 0o666)  # it is written for its owner alone, whatever the umask
        files.update(dict.fromkeys(shard, path.name))
        shard.clear()

    for name, tensor in weights:
        if sum(each.nbytes for each in shard.values()) > SHARD_BYTES:
            flush()
        shard[name] = tensor.to("cpu", dtype if tensor.is_floating_point() else None, copy=True).contiguous()
    flush()
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": files})


RolloutReplicaRegistry.register(REMOTE_ROLLOUT, lambda: RemoteReplica)
_ROLLOUT_REGISTRY[REMOTE_ROLLOUT, "async"] = f"{__name__}.WeightWriter"
