"""A Ray cluster on the nodes of a Slurm job: one `srun` step, whose tasks are `slurm_node.py`.

The tasks all read the step's input, on which they get the head's address, and they print their news on its output.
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

from nanoverl.config.cluster import Allocation
from nanoverl.config.servers import serving_nodes
from nanoverl.errors import RunError
from nanoverl.generation.sglang import KEY
from nanoverl.guardian import guarded
from nanoverl.launch.environment import node_resources
from nanoverl.launch.slurm_node import NEWS

# --whole: all of the job's CPUs on a node. --overlap: beside the shell of an interactive job.
_SRUN = ("srun", "--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none", "--export=ALL", "--input=all")
# srun would take these, which describe the job's own tasks, for options of the step, and give it one task's share.
_FOR_TASKS = re.compile(r"(SLURM|SRUN)_(\w+_PER_(TASK|GPU|SOCKET)|(CPU|GPU|TRES)_BIND\w*|GPUS)")
_NODE_ENDED = re.compile(r"srun: error: (?:Node failure on (\S+)|(\S+): tasks? [\d,-]+: (.*))")


class Cluster:
    def __init__(self, step: subprocess.Popen, nodes: list[str], log: Path, seconds: float):
        self.step, self.absent, self.seconds = step, set(nodes), seconds
        self.deadline = time.monotonic() + seconds
        self.address: str | None = None
        self.servers: list[str] = []
        self.lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.reader = threading.Thread(target=self._read, args=(log,), daemon=True)
        self.reader.start()

    def _read(self, log: Path) -> None:
        key = os.environ.get(KEY)
        with contextlib.suppress(ValueError):  # the pipe is closed when the run ends
            for line in self.step.stdout or ():
                self.lines.put(line)
                with contextlib.suppress(OSError), log.open("a") as file:
                    file.write(line.replace(key, "[key]") if key else line)  # SGLang prints all its options

    def is_ready(self) -> bool:
        """Raises if a node is lost, or has not joined by the deadline."""
        ended = self.step.poll() is not None
        if ended:
            self.reader.join(1)
        while not self.lines.empty():
            self._take(self.lines.get())
        if ended:
            raise RunError(f"the srun step that runs Ray ended with exit code {self.step.returncode}")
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
                with contextlib.suppress(BrokenPipeError):
                    print(address, file=self.step.stdin, flush=True)
            case {"joined": node, **more}:
                self.absent.discard(node)
                self.servers += map(str, more.values())
            case {"lost": node, "cause": cause}:
                raise RunError(f"lost node {node}: {cause}")


def srun_on_every_node(job: Allocation) -> tuple[list[str], dict[str, str]]:
    """The command and the environment of a step whose one task on each node has all that the job has there."""
    gpus = [f"--gpus-per-node={job.gpus}"] if job.gpus else []  # those of an exclusive job are not passed on unasked
    variables = {name: value for name, value in os.environ.items() if not _FOR_TASKS.fullmatch(name)}
    return [*_SRUN, f"--nodes={job.nodes}", f"--ntasks={job.nodes}", *gpus], variables


@contextlib.contextmanager
def slurm_cluster(config: DictConfig, job: Allocation, log: Path) -> Iterator[Cluster]:
    nodes = _slurm("scontrol", "show", "hostnames").split()
    settings = {"head": job.node, "nodes": nodes, "on_cpu": config.trainer.device == "cpu"}
    settings["serving"] = [node for node in reversed(nodes) if node != job.node][: serving_nodes(config)]
    if settings["serving"]:
        settings |= {"command": config.nanoverl.servers.command, "model": config.actor_rollout_ref.model.path}
    command, variables = srun_on_every_node(job)
    command += [sys.executable, "-u", "-m", "nanoverl.launch.slurm_node"]
    command.append(json.dumps(settings | {"resources": node_resources(config)}))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with guarded(command, env=variables, text=True, errors="replace", **pipes) as step:
        try:
            yield Cluster(step, nodes, log, config.nanoverl.node_wait_seconds)
        finally:
            assert step.stdin
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                step.stdin.close()  # at which each task ends what it started
                step.wait(10)


def requeue(job: Allocation) -> None:
    """Slurm then sends SIGTERM, and later runs the job's script again."""
    _slurm("scontrol", "requeue", job.job)


def _slurm(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    if result.returncode:
        raise RunError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout
