"""The environment of a run's processes. Ray, torch and verl read theirs on import, so `prepare_process` comes first."""

import contextlib
import os
import secrets
from collections.abc import Iterator

from omegaconf import DictConfig, OmegaConf

from nanoverl.config.cluster import is_local, joins_cluster
from nanoverl.config.seeds import WEIGHTS_SEED
from nanoverl.config.servers import serving_nodes, uses_servers
from nanoverl.generation.sglang import KEY
from nanoverl.generation.vllm_setup import VLLM_DEFAULTS
from nanoverl.net import ON_LOOPBACK

_NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # `datasets` would report each local file that it loads
}
# By default glibc maps each large tensor, faults it in page by page, and gives it back. Only the largest still are, as
# they would leave holes in the heap. With one arena, what one thread has freed serves the others.
_REUSING_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # huge pages, where the kernel gives them on request
}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_variables(config: DictConfig) -> dict[str, str]:
    """For every process of the run. The user's own values stand, except for the choice of platform."""
    variables = _NO_REPORTS | VLLM_DEFAULTS | (ON_LOOPBACK if is_local(config) else {})
    on_cpu = config.trainer.device == "cpu"
    if on_cpu:
        threads = str(max(usable_cores() // max(config.trainer.n_gpus_per_node, 1), 1))
        # The processes take turns on the same cores, so a waiting thread may spin only from one operation to the next.
        variables |= {"OMP_NUM_THREADS": threads, "TQ_NUM_THREADS": threads, "OMP_WAIT_POLICY": "PASSIVE"}
        variables["GOMP_SPINCOUNT"] = "10000"
        variables["VERL_DISABLE_FLASH_ATTN_CE"] = "1"  # verl would use that GPU kernel wherever it is installed
        variables["RAY_ENABLE_ZERO_COPY_TORCH_TENSORS"] = "1"  # for the weights that go to the sampler
        variables |= _REUSING_MEMORY
    variables = {name: os.environ.get(name, value) for name, value in variables.items()}
    if on_cpu:
        variables["VERL_PLATFORM"] = "cpu"
    remote = uses_servers(config)
    if seeded := config.nanoverl.seed is not None:
        variables[WEIGHTS_SEED] = str(config.nanoverl.seed)
    wanted = {"cpu.register": on_cpu, "remote": remote, "seeding": seeded}
    if modules := [f"nanoverl.plugin.{name}" for name, is_wanted in wanted.items() if is_wanted]:
        modules += filter(None, os.environ.get("VERL_USE_EXTERNAL_MODULES", "").split(","))
        variables["VERL_USE_EXTERNAL_MODULES"] = ",".join(dict.fromkeys(modules))
    return variables


@contextlib.contextmanager
def restoring_environment() -> Iterator[dict[str, str]]:
    """Undoes `prepare_process`, and whatever libraries set as they load. Yields the variables as they were."""
    before = dict(os.environ)
    try:
        yield before
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def prepare_process(config: DictConfig) -> None:
    os.environ.update(worker_variables(config))
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # train.log is for finding out which worker said what
    if joins_cluster(config):
        return
    os.environ.update(
        RAY_ADDRESS="local",  # never a cluster that happens to be running here
        RAY_AUTH_MODE="token",  # other users can reach Ray's ports, on loopback too
        RAY_AUTH_TOKEN=secrets.token_hex(32),  # only its owner can read a process's environment
        RAY_enable_worker_prestart="0",  # workers started ahead lack verl's environment, and are never used
        RAY_prestart_worker_first_driver="0",
    )
    if serving_nodes(config):
        os.environ[KEY] = secrets.token_hex(32)  # without a key, anyone could make the servers load other weights
    if is_local(config):
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this is what keeps Ray on loopback
    if config.trainer.device == "cpu":
        os.environ.setdefault("RAY_worker_niceness", "0")
    tidy_devices(config.trainer.device == "cpu")


def tidy_devices(on_cpu: bool) -> None:
    """Slurm sets both lists of GPUs, anew in each step, and verl refuses to start with both."""
    if on_cpu or "CUDA_VISIBLE_DEVICES" in os.environ:
        os.environ.pop("ROCR_VISIBLE_DEVICES", None)
    if on_cpu:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray would hold the logical GPUs against it


def forks_workers(config: DictConfig) -> bool:
    """A fork has the imports and the hash seed of its parent, so not where the user asks for others."""
    own = [
        *config.ray_kwargs.ray_init.get("runtime_env", {}).values(),
        OmegaConf.select(config, "actor_rollout_ref.rollout.full_determinism"),
    ]
    return config.trainer.device == "cpu" and is_local(config) and not any(own)
