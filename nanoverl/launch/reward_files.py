"""On a cluster that the run joins, the nodes may not see the folder from which it was launched."""

import json
import shutil
from pathlib import Path

from omegaconf import DictConfig

from nanoverl.config.cluster import joins_cluster
from nanoverl.rewards.user_code import COPIES


def send_reward_files(config: DictConfig) -> dict[str, str]:
    """Copy each reward file, with the Python files beside it, into the run folder, which all nodes share.

    Returns the workers' variable that says where. A node that has the original uses that.
    """
    if not joins_cluster(config):
        return {}
    terms = [term for term in config.nanoverl.get("rewards", {}).values() if isinstance(term, DictConfig)]
    files = [str(term.get(key)).rpartition(":")[0] for term in terms for key in ("fn", "function")]
    copies: dict[str, str] = {}
    for number, folder in enumerate(sorted({Path(file).parent for file in files if file.endswith(".py")})):
        copy = Path(config.trainer.default_local_dir, "reward_files", str(number))
        copy.mkdir(parents=True, exist_ok=True)
        for file in filter(Path.is_file, folder.glob("*.py")):
            shutil.copyfile(file, copy / file.name)
        copies[str(folder)] = str(copy)
    return {COPIES: json.dumps(copies)}
