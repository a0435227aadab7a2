"""Imported at the end of `import verl`, in every process of a CPU run.

It is not a `verl.plugins` entry point: verl hides the errors of those, and would load it into GPU runs as well.
"""

import importlib
import os
import warnings

# The platform comes first: verl's other modules look it up as they are imported.
importlib.import_module("nanoverl.plugin.cpu.platform")

from verl.workers.rollout.base import _ROLLOUT_REGISTRY  # noqa: E402
from verl.workers.rollout.replica import RolloutReplicaRegistry  # noqa: E402

from nanoverl.config.device import CPU_ROLLOUT  # noqa: E402

# Ray prints this for any tensor. The weights that go to the sampler are only read.
warnings.filterwarnings("ignore", "Zero-copy tensor serialization is enabled")

_ROLLOUT = "nanoverl.plugin.cpu.rollout"
RolloutReplicaRegistry.register(CPU_ROLLOUT, lambda: importlib.import_module(_ROLLOUT).CpuReplica)
_ROLLOUT_REGISTRY[CPU_ROLLOUT, "async"] = f"{_ROLLOUT}.WeightSender"


def prepare_worker() -> None:
    if os.environ.get("WG_BACKEND") == "ray":  # a training worker
        importlib.import_module("nanoverl.plugin.cpu.engine").join_process_group()


prepare_worker()
