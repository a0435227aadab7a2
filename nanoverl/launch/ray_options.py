"""What Ray and its nodes are told: resources, variables, and where the user's files are."""

import json
import os
import shutil
import site
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from nanoverl.config.cluster import is_local, joins_cluster, ray_cpus
from nanoverl.config.environment import usable_cores, worker_variables
from nanoverl.config.tree import is_sft
from nanoverl.generation.sglang import KEY
from nanoverl.rewards.user_code import COPIES
from nanoverl.rewards.verifier import verifier_options
from nanoverl.tools.toolbox import tool_options


def set_ray_options(config: DictConfig, variables: dict[str, str], scratch: Path, address: str | None) -> None:
    """Put what Ray needs into `config.ray_kwargs`, from where verl passes it on. `address` is that under Slurm."""
    variables = worker_variables(config) | variables
    settings: dict[str, object] = {"address": address, "num_cpus": None} if address else {}
    if not joins_cluster(config):
        variables["HOME"] = str(Path.home())  # Ray itself has a scratch one
    if is_local(config):
        settings |= node_resources(config)
        settings["include_dashboard"] = config.ray_kwargs.ray_init.get("include_dashboard", False)
        if _one_process_group(config):  # torch's default meeting point listens on every interface
            variables["DIST_INIT_METHOD"] = f"file://{scratch}/store"
    own = OmegaConf.select(config, "ray_kwargs.ray_init.runtime_env.env_vars") or {}
    settings["runtime_env"] = {"env_vars": variables | {name: str(value) for name, value in own.items()}}
    OmegaConf.update(config, "ray_kwargs.ray_init", settings, force_add=True)


def _one_process_group(config: DictConfig) -> bool:
    if is_sft(config):
        return True
    servers = config.reward.reward_model.enable or config.distillation.enabled
    return not servers and config.trainer.v1.trainer_mode != "separate_async"


def node_resources(config: DictConfig) -> dict[str, int]:
    """On GPUs verl may add pools for servers, and these need logical CPUs for each GPU too."""
    asked = config.ray_kwargs.ray_init.num_cpus or 0
    if config.trainer.device == "cpu":
        return {"num_cpus": max(asked, ray_cpus(config)), "num_gpus": config.trainer.n_gpus_per_node}
    return {"num_cpus": max(asked, usable_cores(), 3 * ray_cpus(config) // config.trainer.nnodes)}


def node_variables(config: DictConfig) -> dict[str, str]:
    """What `prepare_process` has set, for the other nodes of a job."""
    own = {name: value for name, value in os.environ.items() if name.startswith("RAY_") or name == KEY}
    return worker_variables(config) | own


def ray_home(scratch: Path) -> dict[str, str]:
    """For a process that starts Ray, which asks the cloud metadata addresses where it runs unless it has this file."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}


def send_reward_files(config: DictConfig) -> dict[str, str]:
    """Copy each reward file, with the Python files beside it, into the run folder, which all nodes share.

    The nodes of a cluster that the run joins may not see the original. Returns the workers' variable that says where.
    """
    if not joins_cluster(config):
        return {}
    terms: list = [term for term in config.nanoverl.get("rewards", {}).values() if isinstance(term, DictConfig)]
    terms += [verifier_options(verifier) for verifier in [config.nanoverl.get("verifier")] if verifier]
    terms += map(tool_options, config.nanoverl.get("tools", ()))
    files = [str(term.get(key)).rpartition(":")[0] for term in terms for key in ("fn", "function")]
    copies: dict[str, str] = {}
    for number, folder in enumerate(sorted({Path(file).parent for file in files if file.endswith(".py")})):
        copy = Path(config.trainer.default_local_dir, "reward_files", str(number))
        copy.mkdir(parents=True, exist_ok=True)
        for file in filter(Path.is_file, folder.glob("*.py")):
            shutil.copyfile(file, copy / file.name)
        copies[str(folder)] = str(copy)
    return {COPIES: json.dumps(copies)}
