"""Run nanoverl's commands as a user would, while watching their processes and sockets."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from nanoverl.data.prepare import prepare
from nanoverl.runs.metrics import read_metrics
from nanoverl.runs.rollouts import read_rollouts

ROOT = Path(__file__).parents[2]
IN_WORKERS = Path(__file__).parent / "in_workers"
NANOVERL = [sys.executable, "-m", "nanoverl"]
GATE = ["nanoverl.rewards.gate.fn=probes:gate", "nanoverl.rewards.gate.deadline=800"]
NO_SHORTCUTS = ["nanoverl.skip_zero_advantage=false", "nanoverl.old_log_prob_every=1"]
A = "actor_rollout_ref"
DEADLINE_SECONDS = 400


@dataclass(frozen=True)
class Outcome:
    folder: Path
    code: int
    stdout: str
    stderr: str
    listeners: set
    survivors: list

    @property
    def run(self):
        return self.folder / "run"

    @property
    def metrics(self):
        return read_metrics(self.run)

    def rollouts(self, split="train"):
        return list(read_rollouts(self.run, split))

    def succeeded(self):
        log = self.run / "train.log"
        assert self.code == 0, f"{self.stdout}\n{self.stderr}\n{log.read_text()[-6000:] if log.exists() else ''}"
        return self


def guarded_environment(folder):
    return os.environ | {
        "PYTHONPATH": str(IN_WORKERS),
        "NANOVERL_TEST_ESCAPES": str(folder / "escapes.txt"),
        "NANOVERL_DATA": str(folder / "presets"),
        "HF_DATASETS_CACHE": str(folder / "datasets"),
    }


def launch(folder, *command, meanwhile=None, gated=True, **variables):
    """`meanwhile` gets the process while it is held at the gate, if `gated`. It leads a process group."""
    seen, listeners = set(), set()

    def watch():
        with contextlib.suppress(psutil.Error):
            seen.update(process.children(recursive=True))
            pids = {each.pid for each in (process, *seen)}
            sockets = psutil.net_connections("tcp")
            listeners.update(each.laddr.ip for each in sockets if each.status == "LISTEN" and each.pid in pids)

    with open(folder / "stdout", "w+") as stdout, open(folder / "stderr", "w+") as stderr:
        options = {"env": guarded_environment(folder) | variables, "stdout": stdout, "stderr": stderr}
        process = psutil.Popen(list(map(str, command)), cwd=folder, process_group=0, **options)
        deadline = time.monotonic() + DEADLINE_SECONDS
        try:
            if meanwhile:
                with gate_closed(folder):
                    wait_until(lambda: not gated or (folder / "gate-reached").exists() or process.poll() is not None)
                    assert process.poll() is None, (folder / "stderr").read_text()
                    watch()
                    meanwhile(process)
            while process.poll() is None and time.monotonic() < deadline:
                watch()
                with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    process.wait(2)
        finally:
            if process.poll() is None:
                process.kill()
        survivors = _end_survivors(seen)
    texts = [(folder / name).read_text() for name in ("stdout", "stderr")]
    return Outcome(folder, process.wait(), *texts, listeners, survivors)


@contextlib.contextmanager
def gate_closed(folder):
    """Holds a run that has the term `probes:gate` in the middle of a step."""
    (folder / "gate-reached").unlink(missing_ok=True)
    (folder / "gate-closed").touch()
    try:
        yield
    finally:
        (folder / "gate-closed").unlink()


def inspected(folder, step):
    """What `probes.Inspector` saw at that step's save."""
    return json.loads((folder / f"seen-{step}.json").read_text())


def wait_until(condition, seconds=DEADLINE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.1)
    return result


def _end_survivors(processes):
    survivors, deadline = [], time.monotonic() + 15
    for each in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while each.is_running() and each.status() != "zombie":
                if time.monotonic() > deadline:
                    survivors.append(each.cmdline())
                    each.kill()
                    break
                time.sleep(0.1)
    return survivors


def prepared(folder, name, rows, split="train"):
    source = folder / f"{name}.jsonl"
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    prepare(source, folder / name, split=split, instruction="")
    return folder / name / f"{split}.parquet"


def sums(count, start=0):
    return [{"problem": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(start, start + count)]


def small(model, train, val):
    """Overrides of sizes and places alone, for two steps on the CPU."""
    return [
        f"{A}.model.path={model}",
        f"data.train_files={train}",
        f"data.val_files={val}",
        "data.train_batch_size=4",
        "data.max_response_length=24",
        f"{A}.actor.ppo_mini_batch_size=4",
        f"{A}.rollout.n=4",
        "trainer.total_training_steps=2",
        "trainer.default_local_dir=run",
        "trainer.device=cpu",
    ]


def sizes(*without):
    """`small`, less the places, which stay the recipe's, and less the keys that end in one of `without`."""
    left_out = ("model.path", "_files", "default_local_dir", *without)
    return [each for each in small(None, None, None) if not each.partition("=")[0].endswith(left_out)]


def checkpoint_weights(checkpoint):
    import torch

    shards = [torch.load(file, weights_only=False) for file in sorted(checkpoint.glob("actor/model_world_size_*.pt"))]
    return {name: torch.cat([shard[name].to_local() for shard in shards]) for name in shards[0]}


def checkpoint_gradients(checkpoint):
    """Adam's first moment: a weighted sum of the steps' gradients."""
    import torch

    shards = [torch.load(file, weights_only=False)["state"] for file in sorted(checkpoint.glob("actor/optim_*.pt"))]
    return torch.cat([state["exp_avg"].to_local().flatten() for shard in shards for state in shard.values()])


def repeatable_metrics(rows):
    """Without times and memory, and without the old-log-prob pass, which a resumed run adds to its first step."""
    varying = (
        "timing",
        "perf/",
        "actor/perf/",
        "actor/entropy",
        "training/sampler_kl",
        "training/rollout_",
        "rollout_corr/",
    )
    return [{name: value for name, value in row.items() if not name.startswith(varying)} for row in rows]
