"""The environment of a run's processes. Ray, torch and verl read theirs on import, so `prepare_process` comes first."""

import contextlib
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from nanoverl.config.device import cluster_address
from nanoverl.config.resources import ray_cpus

_REGISTER_CPU = "nanoverl.plugin.cpu.register"
_NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # `datasets` would report each local file that it loads
    "VLLM_NO_USAGE_STATS": "1",
}


def joins_cluster(config: DictConfig) -> bool:
    return cluster_address(config.ray_kwargs.ray_init.get("address")) is not None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_variables(config: DictConfig) -> dict[str, str]:
    """For every process of the run. The user's own values stand, except for the choice of platform."""
    variables = dict(_NO_REPORTS)
    if not joins_cluster(config):
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    on_cpu = config.trainer.device == "cpu"
    if on_cpu:
        threads = str(max(usable_cores() // max(config.trainer.n_gpus_per_node, 1), 1))
        # The processes take turns on the same cores, so a waiting thread must not spin.
        variables |= {"OMP_NUM_THREADS": threads, "TQ_NUM_THREADS": threads, "OMP_WAIT_POLICY": "PASSIVE"}
        variables["VERL_DISABLE_FLASH_ATTN_CE"] = "1"  # verl would use that GPU kernel wherever it is installed
        # Otherwise each large tensor is mapped, faulted in page by page, and given back.
        variables |= {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    variables = {name: os.environ.get(name, value) for name, value in variables.items()}
    if on_cpu:
        others = [name for name in os.environ.get("VERL_USE_EXTERNAL_MODULES", "").split(",") if name]
        modules = ",".join(dict.fromkeys([_REGISTER_CPU, *others]))
        variables |= {"VERL_PLATFORM": "cpu", "VERL_USE_EXTERNAL_MODULES": modules}
    return variables


def prepare_process(config: DictConfig) -> None:
    os.environ.update(worker_variables(config))
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # train.log is for finding out which worker said what
    if joins_cluster(config):
        return
    os.environ.update(
        RAY_ADDRESS="local",  # never a cluster that happens to be running here
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this is what keeps Ray on loopback
        RAY_AUTH_MODE="token",  # other users of this machine can reach loopback
        RAY_AUTH_TOKEN=secrets.token_hex(32),
    )
    if config.trainer.device == "cpu":
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray would hold the logical GPUs against it
        os.environ.pop("ROCR_VISIBLE_DEVICES", None)
        os.environ.setdefault("RAY_worker_niceness", "0")


@contextlib.contextmanager
def ray_settings(config: DictConfig, variables: dict[str, str]) -> Iterator[None]:
    """Put what Ray needs into `config.ray_kwargs`, from where verl passes it on, for the length of the block."""
    variables = worker_variables(config) | variables
    if joins_cluster(config):
        _set_init(config, variables)
        yield
        return

    init = config.ray_kwargs.ray_init
    resources = {"num_cpus": max(init.num_cpus or 0, _local_cpus(config))}
    if config.trainer.device == "cpu":
        resources["num_gpus"] = config.trainer.n_gpus_per_node
    with tempfile.TemporaryDirectory(prefix="nanoverl-") as scratch:
        if _one_process_group(config):  # torch's default meeting point listens on every interface
            variables["DIST_INIT_METHOD"] = f"file://{scratch}/store"
        # Ray asks the cloud metadata addresses where it runs, unless its home folder has this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
        home = str(Path.home())
        _set_init(
            config, variables | {"HOME": home}, include_dashboard=init.get("include_dashboard", False), **resources
        )
        os.environ.update(HOME=scratch, PYTHONUSERBASE=site.getuserbase())
        try:
            yield
        finally:
            os.environ["HOME"] = home


def _local_cpus(config: DictConfig) -> int:
    """On GPUs verl may add pools for servers, and these need logical CPUs for each GPU too."""
    return ray_cpus(config) if config.trainer.device == "cpu" else max(usable_cores(), 3 * ray_cpus(config))


def _one_process_group(config: DictConfig) -> bool:
    servers = config.reward.reward_model.enable or config.distillation.enabled
    return not servers and config.trainer.v1.trainer_mode != "separate_async"


def _set_init(config: DictConfig, variables: dict[str, str], **settings: object) -> None:
    own = OmegaConf.select(config, "ray_kwargs.ray_init.runtime_env.env_vars") or {}
    settings["runtime_env"] = {"env_vars": variables | {name: str(value) for name, value in own.items()}}
    OmegaConf.update(config, "ray_kwargs.ray_init", settings, force_add=True)
