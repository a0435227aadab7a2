"""A Ray cluster on the nodes of a Slurm job: one `srun` step, whose tasks are `slurm_node.py`.

The tasks all read the step's input, and print their news on its output. The input has their settings, and then the
head's address. The job's token goes that way too: a command line is public, and a container may drop the environment.
"""

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig

from nanoverl.config.cluster import Allocation, host_mark
from nanoverl.config.servers import serving_nodes
from nanoverl.errors import RunError
from nanoverl.generation.sglang import KEY
from nanoverl.guardian import guarded
from nanoverl.launch.host import OnHost, call
from nanoverl.launch.ray_options import node_resources, node_variables
from nanoverl.launch.slurm_node import NEWS

# --whole: all of the job's CPUs on a node. --overlap: beside the shell of an interactive job.
_FLAGS = ("--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none", "--export=ALL", "--input=all")
# srun would take these, which describe the job's own tasks, for options of the step, and give it one task's share.
_FOR_TASKS = re.compile(r"(SLURM|SRUN)_(\w+_PER_(TASK|GPU|SOCKET)|(CPU|GPU|TRES)_BIND\w*|GPUS)")
_NODE_ENDED = re.compile(r"srun: error: (?:Node failure on (\S+)|(\S+): tasks? [\d,-]+: (.*))")
_NODE = (sys.executable, "-u", "-m", "nanoverl.launch.slurm_node")
Step = subprocess.Popen | OnHost


class Cluster:
    def __init__(self, steps: list[Step], nodes: list[str], log: Path, seconds: float):
        self.steps, self.absent, self.seconds = steps, set(nodes), seconds
        self.deadline = time.monotonic() + seconds
        self.address: str | None = None
        self.servers: list[str] = []
        self.lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.readers = [threading.Thread(target=self._read, args=(step, log), daemon=True) for step in steps]
        for reader in self.readers:
            reader.start()

    def send(self, line: str) -> None:
        for step in self.steps:
            assert step.stdin
            with contextlib.suppress(BrokenPipeError):  # `is_ready` says why
                step.stdin.write(line + "\n")
                step.stdin.flush()

    def _read(self, step: Step, log: Path) -> None:
        key = os.environ.get(KEY)
        with contextlib.suppress(ValueError):  # the pipe is closed when the run ends
            for line in step.stdout or ():
                self.lines.put(line)
                with contextlib.suppress(OSError), log.open("a") as file:
                    file.write(line.replace(key, "[key]") if key else line)  # SGLang prints all its options

    def is_ready(self) -> bool:
        """Raises if a node is lost, or has not joined by the deadline."""
        ended = [step for step in self.steps if step.poll() is not None]
        for step in ended:
            self.readers[self.steps.index(step)].join(1)
        while not self.lines.empty():
            self._take(self.lines.get())
        if ended:
            raise RunError(f"the srun step that runs Ray ended with exit code {ended[0].returncode}")
        if self.absent and time.monotonic() > self.deadline:
            raise RunError(
                f"{', '.join(sorted(self.absent))} did not join within nanoverl.node_wait_seconds={self.seconds}"
            )
        return not self.absent

    def _take(self, line: str) -> None:
        if ended := _NODE_ENDED.search(line):
            raise RunError(f"lost node {ended[1] or ended[2]}: {ended[3] or 'Slurm reports its failure'}")
        if NEWS not in line:
            return
        match json.loads(line.partition(NEWS)[2]):
            case {"address": address}:
                self.address = address
                self.send(address)
            case {"joined": node, **more}:
                self.absent.discard(node)
                self.servers += map(str, more.values())
            case {"lost": node, "cause": cause}:
                raise RunError(f"lost node {node}: {cause}")


def _step_flags(job: Allocation, nodes: int) -> list[str]:
    gpus = [f"--gpus-per-node={job.gpus}"] if job.gpus else []  # those of an exclusive job are not passed on unasked
    return [*_FLAGS, f"--nodes={nodes}", f"--ntasks={nodes}", *gpus]


def srun_on_every_node(job: Allocation) -> tuple[list[str], dict[str, str]]:
    """The command and the environment of a step whose one task on each node has all that the job has there."""
    variables = {name: value for name, value in os.environ.items() if not _FOR_TASKS.fullmatch(name)}
    return ["srun", *_step_flags(job, job.nodes)], variables


@contextlib.contextmanager
def slurm_cluster(config: DictConfig, job: Allocation, log: Path) -> Iterator[Cluster]:
    nodes = call("scontrol", "show", "hostnames").split()
    settings = {"head": job.node, "nodes": nodes, "on_cpu": config.trainer.device == "cpu"}
    settings["serving"] = [node for node in reversed(nodes) if node != job.node][: serving_nodes(config)]
    if settings["serving"]:
        settings |= {"command": config.nanoverl.servers.command, "model": config.actor_rollout_ref.model.path}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    # The driver reaches its node's Ray through /tmp, which two containers need not share. So the head starts in this.
    srun, variables = ([], dict(os.environ)) if host_mark() else srun_on_every_node(job)
    with guarded([*srun, *_NODE], env=variables, **pipes) as first:
        steps: list[Step] = [first]
        if host_mark():
            steps.append(OnHost(["step", *_step_flags(job, job.nodes - 1), f"--exclude={job.node}", "--", *_NODE]))
        try:
            cluster = Cluster(steps, nodes, log, config.nanoverl.node_wait_seconds)
            cluster.send(
                json.dumps(settings | {"resources": node_resources(config), "variables": node_variables(config)})
            )
            yield cluster
        finally:
            for step in steps:
                assert step.stdin
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    step.stdin.close()  # at which each task ends what it started
                    step.wait(10)


def requeue(job: Allocation) -> None:
    """Slurm then sends SIGTERM, and later runs the job's script again."""
    # One job of an array has the number of the whole, by which all would be requeued.
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    call("scontrol", "requeue", f"{array}_{task}" if array and task else job.job)
