"""`nanoverl.reference_refresh`: a training worker whose reference model can follow the policy."""

from pathlib import Path
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule
from verl.single_controller.base.decorator import Dispatch, register
from verl.utils.device import get_torch_device
from verl.workers.engine_workers import ActorRolloutRefWorker


class RefreshingWorker(ActorRolloutRefWorker):
    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def refresh_reference(self, alpha: float) -> None:
        get_torch_device().synchronize()  # verl offloads weights without waiting for the copy
        policy = _shards(self.actor)
        for name, shard in _shards(self.ref).items():
            shard.lerp_(policy[name].to(shard), alpha)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def save_checkpoint(self, local_path: str, *args: Any, **options: Any) -> None:
        Path(local_path).mkdir(parents=True, exist_ok=True)
        torch.save(_shards(self.ref), self._reference_file(local_path))
        super().save_checkpoint(local_path, *args, **options)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def load_checkpoint(self, local_path: str, *args: Any, **options: Any) -> None:
        super().load_checkpoint(local_path, *args, **options)
        if (file := self._reference_file(local_path)).exists():  # not in a checkpoint from before the option was set
            saved = torch.load(file, map_location="cpu")
            for name, shard in _shards(self.ref).items():
                shard.copy_(saved[name])

    def _reference_file(self, folder: str) -> Path:
        return Path(folder, f"reference_rank_{self.rank}.pt")


def _shards(worker: Any) -> dict[str, torch.Tensor]:
    """This rank's part of each weight, to change in place."""
    for module in worker.engine.module.modules():
        if isinstance(module, FSDPModule):
            module.reshard()  # or the next pass would use the gathered copy that the last one left
    return {name: weight.detach().to_local() for name, weight in worker.engine.module.named_parameters()}
