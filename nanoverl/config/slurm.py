"""The Slurm job in which this process runs, as its environment describes it."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Allocation:
    job: str
    node: str  # the one that this process is on
    nodes: int
    gpus: int  # on this node


def slurm_allocation() -> Allocation | None:
    """None also in the shell of `salloc` on a login node, which is not one of the job's nodes."""
    job, node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
    if not (job and node):
        return None
    gpus = os.environ.get("SLURM_GPUS_ON_NODE", "0")
    return Allocation(job, node, int(os.environ.get("SLURM_JOB_NUM_NODES", "1")), int(gpus))
