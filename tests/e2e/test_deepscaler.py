"""examples/deepscaler/README.md, command by command: on two Slurm nodes with no network, in a real container.

Only sizes are added. Folders stand in for the hub, and a folder is the image. The second stage is pre-empted.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import missing
from eval_server import samples_of
from manual import commands, section
from quiz import RESPONSES
from run_tools import GATE, ROOT, A, gate_closed, sizes, wait_until
from slurm_tools import slurm_cluster
from tiny_model import build_tiny_model, teach
from wandb_stand_in import serving_wandb

from nanoverl.data.presets import DEEPSCALER_FILES, PRESETS
from nanoverl.data.problems import MATH_INSTRUCTION
from nanoverl.runs.checkpoints import checkpoint_steps
from nanoverl.runs.folder import STOP, exported_step, read_run
from nanoverl.runs.metrics import read_metrics

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.trains]

README, APPTAINER = ROOT / "examples/deepscaler/README.md", ROOT / ".venv-apptainer/bin"
MODEL = "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B"
STAGES = [f"deepscaler_{length}k" for length in (8, 16, 24)]
SIZES = sizes("total_training_steps")
SIZES += ["--nodes=2", f"{A}.actor.optim.lr=1e-3", f"{A}.rollout.val_kwargs.n=4", "trainer.val_before_train=false"]
KEEPING = ["trainer.save_freq=3", "trainer.test_freq=1", "trainer.max_actor_ckpt_to_keep=1"]
KEEPING += ["nanoverl.keep_models.every=2", "trainer.total_training_steps=3"]


class LoginNode:
    """A shell with no Python environment, which remembers what was exported."""

    def __init__(self, slurm, folder):
        self.slurm, self.folder, self.exports = slurm, folder, []

    def run(self, line):
        if line.startswith("export "):
            return self.exports.append(line)
        variables = {"PATH": f"{APPTAINER}:/usr/bin:/bin", "APPTAINER_USERNS": "1"}
        done = self.slurm.run("bash", "-c", "\n".join([*self.exports, line]), folder=self.folder, **variables)
        assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def follow(self, heading, change=lambda line: line):
        return "".join(filter(None, (self.run(change(line)) for line in commands(section(README, heading)))))

    def outputs(self):
        return "\n".join(path.read_text() for path in sorted(self.folder.glob("runs/*/slurm.out")))


def stand_ins_for_the_hub(folder):
    prompts = []
    for number, name in enumerate(DEEPSCALER_FILES):
        problems = [f"Question {number}{n:02}" for n in range(12 if name == "deepscaler" else 2 + number)]
        prompts += [f"{problem} {MATH_INSTRUCTION}" for problem in problems]
        (data := folder / PRESETS[name].hub_id).mkdir(parents=True)
        rows = "".join(f"{problem},{1 + n % (2 + number)}\n" for n, problem in enumerate(problems))
        (data / "data.csv").write_text(f"problem,answer\n{rows}")
    teach(build_tiny_model(folder / MODEL), prompts, RESPONSES)


@pytest.fixture(scope="module")
def login(tmp_path_factory):
    if not (APPTAINER / "apptainer").exists():
        missing("Apptainer is not installed: run .ci/install-apptainer")
    folder = tmp_path_factory.mktemp("clone")
    for name in ("examples", "nanoverl"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    stand_ins_for_the_hub(folder)
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as slurm:
        node = LoginNode(slurm, folder)
        image = [ROOT / "tests/support/apptainer_image.sh", folder / "nanoverl.sif", sys.prefix, sys.base_prefix, ROOT]
        binds = node.run(f"bash {shlex.join(map(str, image))}").strip()
        node.run(f"export APPTAINER_BIND={shlex.quote(binds)}")
        node.follow("Set up", lambda line: "true" if line.startswith("apptainer build") else line)
        node.follow("Fill the caches")
        yield node


@pytest.fixture(scope="module")
def chain(login):
    slurm, runs, seen = login.slurm, login.folder / "runs", SimpleNamespace()

    def submit():
        return login.follow("Train", lambda line: f"{line} {shlex.join([*SIZES, *KEEPING, *GATE])}")

    def wait_for(job, condition):
        wait_until(lambda: condition() or slurm.ended(job))
        assert condition(), login.outputs()

    seen.first = submit()
    seen.jobs = re.findall(r"as job (\d+)", seen.first)
    wait_for(seen.jobs[0], lambda: read_run(runs / STAGES[0]).get("status") == "finished")
    with gate_closed(login.folder):
        wait_for(seen.jobs[1], (login.folder / "gate-reached").exists)
        seen.token, processes = slurm.token(seen.jobs[1]), slurm.processes(seen.jobs[1])
        seen.command_lines = [" ".join(process.cmdline()) for process, _ in processes]
        seen.raylets = [variables for process, variables in processes if process.name() == "raylet"]
        slurm.submit(login.folder.parent, "--partition=urgent", "--exclusive", "--wrap=true")
        wait_until((runs / STAGES[1] / STOP).exists, 120)
    seen.ended = [wait_until(lambda job=job: slurm.ended(job)) for job in seen.jobs]
    seen.left_running = [process.cmdline() for job in seen.jobs for process, _ in slurm.processes(job)]
    assert [job["JobState"] for job in seen.ended] == ["COMPLETED"] * 3, login.outputs()
    return seen


def test_the_host_has_no_environment_and_the_image_no_slurm(login):
    assert login.run(f"ls -A {sys.prefix}") == ""
    assert login.run("$NANOVERL_CONTAINER sh -c 'for each in srun scontrol; do $each -V; done; true'") == ""


def test_the_stages_follow_each_other_through_a_pre_emption(login, chain):
    runs = [login.folder / "runs" / name for name in STAGES]
    assert [job["Restarts"] for job in chain.ended] == ["0", "1", "0"]
    assert re.search(r"Saved step 1. Requeueing.*Resuming from step 1\.", (runs[1] / "slurm.out").read_text(), re.S)
    starts = [Path(read_run(run)["identity"]["model"]) for run in runs]
    assert starts == [login.folder / MODEL, runs[0] / "model", runs[1] / "model"]
    for run in runs:
        assert [row["step"] for row in read_metrics(run)] == [1, 2, 3]
        assert (run / "global_step_3/actor/model_world_size_2_rank_1.pt").is_file()
    assert chain.left_running == []
    assert not (login.folder / "escapes.txt").exists()


def test_ray_runs_in_the_container_on_both_nodes_with_a_token_that_nobody_can_read(login, chain):
    assert sorted(each["SLURMD_NODENAME"] for each in chain.raylets) == ["one", "two"]
    assert all(each["APPTAINER_CONTAINER"] and each["RAY_AUTH_TOKEN"] == chain.token for each in chain.raylets)
    logs = [path.read_text() for path in login.folder.glob("runs/*/train.log")]
    assert not any(chain.token in text for text in [*chain.command_lines, login.outputs(), *logs])


@pytest.mark.parametrize("name", STAGES)
def test_weights_are_kept_of_steps_whose_checkpoints_are_not(login, chain, name):
    run = login.folder / "runs" / name
    scores = [row["val-core/aime24/pass@1"] for row in read_metrics(run)]
    kept = {model.name: exported_step(model) for model in (run / "exports").iterdir()}
    assert kept == {"step_2": 2, "best": 1 + scores.index(max(scores))}
    assert checkpoint_steps(run) == [3]
    weights = [(run / model / "model.safetensors").read_bytes() for model in ("exports/step_2", "model")]
    assert weights[0] != weights[1]


def test_wandb_gets_each_step_once_with_its_validation(login, chain):
    with serving_wandb() as server:
        sync = [sys.executable, "-m", "wandb", "sync", "--yes"]
        subprocess.run(sync, cwd=login.folder, env=os.environ | server.variables, check=True, timeout=100)
    for run in (login.folder / "runs" / name for name in STAGES):
        keys = ("reward/total", "val-core/aime24/pass@1")
        uploaded = [[row["_step"], *map(row.get, keys)] for row in server.rows(read_run(run)["wandb_id"])]
        assert uploaded == [[row["step"], *map(row.get, keys)] for row in read_metrics(run)]


def score_and_interval(samples):
    """By the formulas of docs/evaluation.md. Wilson's ends are the roots of a quadratic."""
    by_problem = defaultdict(list)
    for sample in samples:
        by_problem[sample["problem"]].append(sample["correct"])
    rates, ends = np.mean(list(by_problem.values()), axis=1), []
    n, p = len(rates), rates.mean()
    for end in (0, 1):
        variance = (((rates - p) ** 2).sum() + (end - p) ** 2 / 2) / (n * (n - 1))
        size = max(n, p * (1 - p) / variance) if 0 < p < 1 else n
        spread = 1.959964**2 / size
        ends.append(sorted(np.roots([1 + spread, -2 * p - spread, p**2]))[end])
    return p, *ends


def test_the_latex_table_matches_an_independent_calculation(login, chain):
    def smaller(line):
        line = line.replace("--step 500,1040", "--step 2,3")
        return line + " --samples 4 --max-tokens 24" * (" eval " in line)

    assert "aime24" in login.follow("Evaluate", smaller)  # from `compare`
    lines = [line for line in (login.folder / "table.tex").read_text().splitlines() if re.search(r"&.*\d\.\d", line)]
    assert len(lines) == 4
    for line, name in zip(lines, ("base", "8k/step_2", "8k/step_3", "24k"), strict=True):
        by_data = defaultdict(list)
        for sample in samples_of(login.folder / "evals" / name):
            by_data[sample["data"]].append(sample)
        scores, lows, highs = np.transpose([score_and_interval(samples) for samples in by_data.values()])
        assert len(scores) == 5 and 0 < scores.mean() < 1
        expected = scores.mean() + np.array([0, -np.linalg.norm(scores - lows), np.linalg.norm(highs - scores)]) / 5
        shown = [float(number) for number in re.findall(r"\d+\.\d", line.rpartition("&")[2])]
        assert shown == pytest.approx(100 * expected, abs=0.0501), line


@pytest.mark.long
def test_an_ablation_leaves_its_baseline_untouched(login, chain):
    baseline, branch = login.folder / "runs" / STAGES[0], login.folder / "runs/higher_rate"

    def state():
        return {path: path.stat().st_mtime_ns for path in (baseline, *baseline.rglob("*"))}

    before, settings = state(), [each for each in SIZES if ".lr=" not in each]
    more = shlex.join([*settings, *GATE, "trainer.total_training_steps=4"])
    printed = login.follow("An ablation", lambda line: f"{line} {more}")
    assert f"{A}.actor.optim.lr was 0.001, and is 3e-06" in printed
    [job] = re.findall(r"as job (\d+)", printed)
    assert wait_until(lambda: login.slurm.ended(job))["JobState"] == "COMPLETED", login.outputs()
    assert state() == before
    assert [row["actor/lr"] for row in read_metrics(branch)] == [1e-3, 1e-3, 1e-3, 3e-6]
    assert read_run(branch)["changes"] == [{"step": 3, "settings": {f"{A}.actor.optim.lr": [1e-3, 3e-6]}}]
    assert read_run(branch)["wandb_id"] != read_run(baseline)["wandb_id"]
