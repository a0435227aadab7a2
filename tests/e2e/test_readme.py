"""The README's commands, as a shell runs them. Sizes are added, and folders stand in for the hub."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from countdown import follow_countdown
from eval_server import Server, chat, summary_of
from manual import commands, run_all, section
from run_tools import ROOT, sizes
from tiny_model import teach

from nanoverl.data.presets import DEEPSCALER_FILES, PRESETS
from nanoverl.generation.models import locate_model
from nanoverl.runs.metrics import read_metrics

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.trains]

README = ROOT / "README.md"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BIN = Path(sys.executable).parent
NOTEBOOK = """
import asyncio, os, runpy, signal, sys
import nanoverl

async def cell():
    before = dict(os.environ), signal.getsignal(signal.SIGTERM), os.getcwd()
    example = sys.argv.pop()
    first, again = (runpy.run_path(example, run_name="__main__")["run"] for _ in range(2))
    assert first == again and (first.model / "config.json").is_file()
    assert list(first.metrics["step"]) == list(range(11)) and first.metrics["rollouts/failed"].max() == 0
    summary = nanoverl.evaluate("data/between", model=first, out="out", samples=1, temperature=0, max_tokens=5)
    assert summary["results"]["data"]["pass@1"] == first.metrics["val-core/data/pass@1"].iloc[-1]
    assert before == (dict(os.environ), signal.getsignal(signal.SIGTERM), os.getcwd())

asyncio.run(cell())
"""


def write_csv(path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("problem,answer\n" + "".join(f"What is {n} plus {n}?,{2 * n}\n" for n in numbers))


@pytest.mark.long
def test_deepscaler_step_by_step(tmp_path, tiny_models):
    for name in ("examples", "main_ppo.py"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in DEEPSCALER_FILES:
        write_csv(tmp_path / PRESETS[name].hub_id / "data.csv", range(8) if name == "deepscaler" else (50, 51))
    shutil.copytree(tiny_models("r1_distill"), tmp_path / "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B")
    with Server(lambda _: chat("</think>\\boxed{100}")) as server:
        additions = {
            "submit.bash": " ".join([*sizes(), "--dry-run"]),  # test_deepscaler.py has a cluster
            "train_grpo": " ".join(sizes()),
            "nanoverl eval": "--max-tokens 8",
            "reasoning_eval": f"--port {server.port}",
        }
        printed = run_all(tmp_path, commands(section(README, "DeepScaleR, step by step")), additions)

    assert printed[1].count("Would submit") == 3
    assert "step 2/2  reward " in printed[2]
    assert all(summary_of(tmp_path / "evals" / name)["protocol"]["require_box"] for name in ("before", "after"))
    assert "aime24" in printed[-3] and "tabular" in printed[-2]
    assert json.loads((tmp_path / "result.jsonl").read_text())["pass_1"] == 0.5


@pytest.mark.long
def test_a_task_of_your_own(tmp_path):
    follow_countdown(tmp_path)


@pytest.mark.long
def test_the_example_of_a_task_and_the_api_in_a_notebooks_loop(tmp_path, tiny_models):
    teach(shutil.copytree(tiny_models("qwen_instruct"), tmp_path / SMOL), ["Name a number"], ["40.", "50.", "60."])
    (tmp_path / "notebook.py").write_text(NOTEBOOK)
    [printed] = run_all(tmp_path, [f"python notebook.py {ROOT / 'examples/own_task/between.py'}"], {})
    assert "has already finished" in printed and "settings-changed" not in printed


def test_the_quickstart_learns(tmp_path):
    """It uses both cores, so it comes last, when the other worker is done."""
    quickstart, tests = commands(section(README, "The quickstart"))
    assert tests == "make test"
    locate_model(SMOL, weights=True)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(BIN)
    (tmp_path / ".venv/.installed").touch()
    run_all(tmp_path, [quickstart], {})
    before, *_, after = (row.get("val-core/addition/pass@1") for row in read_metrics(tmp_path / "runs/quickstart"))
    assert before == pytest.approx(0.45, abs=0.05)
    assert after > before + 0.2
    assert (tmp_path / "runs/quickstart/report.html").is_file()
