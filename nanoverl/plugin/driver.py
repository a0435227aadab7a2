"""What the launcher has `nanoverl.driver`'s process do. Importing this file imports no verl."""

import gc
import os
import traceback
from collections.abc import Callable
from pathlib import Path

from omegaconf import DictConfig

from nanoverl.config.environment import forks_workers, restoring_environment
from nanoverl.config.tree import is_sft
from nanoverl.errors import RunError, root_cause


def import_verl(config: DictConfig, scratch: Path) -> None:
    gc.disable()  # a quarter of the import's time would go to collections that find nothing
    _entry_point(config)
    if forks_workers(config):
        from nanoverl.plugin.cpu.forks import start_fork_server

        start_fork_server(scratch, with_vllm=not is_sft(config) and config.actor_rollout_ref.rollout.name == "vllm")
    gc.freeze()
    gc.enable()


def train(config: DictConfig, variables: dict[str, str], log: Path) -> None:
    """`variables` are for this process and for Ray's own. Those of the workers are in the config."""
    import ray

    os.environ.update(variables)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if config.trainer.device == "cpu" and not config.ray_kwargs.ray_init.get("include_dashboard"):
        _leave_out_daemons()
    try:
        _entry_point(config)(config)
    except Exception as error:
        traceback.print_exc()
        raise RunError(root_cause(error)) from None
    finally:
        ray.shutdown()


def _entry_point(config: DictConfig) -> Callable[[DictConfig], None]:
    from nanoverl.plugin.runner import run_verl

    if not is_sft(config):
        return run_verl
    with restoring_environment():  # on import, verl's SFT trainer sets NCCL_DEBUG over the user's own value
        from nanoverl.plugin.sft import run_sft
    return run_sft


def _leave_out_daemons() -> None:
    """Ray has no option against its autoscaler, or against a dashboard that only gathers usage statistics.

    On one small machine they have nothing to do, and cost a second and 130 MiB.
    """
    from ray._private import node, services

    node.Node.start_monitor = lambda _: None
    services.start_api_server = lambda *_, **__: ("", None)
