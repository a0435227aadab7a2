"""Every command of the guides, as a shell runs it, from an installed wheel. Folders stand in for the hub."""

import json
import shutil

import pytest
import yaml
from manual import blocks, commands, run_all
from open_r1_settings import DEMO
from run_tools import ROOT, sizes

from nanoverl.data.presets import DEEPSCALER_FILES, PRESETS
from nanoverl.runs.metrics import read_metrics

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.trains]


@pytest.fixture
def walk(tmp_path, tiny_models, wheels_programs):
    shutil.copytree(tiny_models("qwen_instruct"), tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct")
    return lambda lines, additions=None: run_all(tmp_path, lines, additions or {}, wheels_programs)


def page(name):
    return (ROOT / "docs" / name).read_text()


def write_sums(folder, numbers):
    folder.mkdir(parents=True)
    rows = ({"problem": f"What is {n} plus {n}?", "answer": str(2 * n)} for n in numbers)
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_a_first_run(walk):
    text = page("guides/first-run.md")
    trained, *_, compared, checked = walk(commands(text))
    assert all(line in trained for line in blocks(text, "text")[0].splitlines() if not line.startswith(("step", "...")))
    assert "addition, 64 problems: pass@1 is" in compared and "4 prompts x 16 samples" in checked


def test_your_own_data(walk, tmp_path):
    text = page("guides/own-data.md")
    (tmp_path / "my_rewards.py").write_text(*blocks(text, "python"))
    (tmp_path / "mine.yaml").write_text(*blocks(text, "yaml"))
    printed = walk(commands(text))
    assert blocks(text, "text")[0] in printed[3]
    assert ["reward/short" in row for row in read_metrics(tmp_path / "runs/mine")] == [False, *[True] * 6]
    assert printed[-1].startswith("192 rollouts in 24 groups")


@pytest.mark.long
def test_experiments(walk, tmp_path, tiny_models):
    shutil.copytree(tiny_models("r1_distill"), tmp_path / "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B")
    for name in DEEPSCALER_FILES:
        write_sums(tmp_path / PRESETS[name].hub_id, range(8) if name == "deepscaler" else (50, 51))
    (runs := tmp_path / "runs").mkdir()
    for size, single, sweep in ((4, "baseline", "sweep_a"), (8, "changed", "sweep_b")):
        (runs / sweep).mkdir()
        for link in (single, f"{sweep}/seed-1"):
            (runs / link).symlink_to(runs / f"quickstart_sweep/rollout.n-{size}_seed-1")
    additions = {
        "train quickstart": "nanoverl.seed=1 trainer.total_training_steps=2",
        "submit": " ".join([*sizes("rollout.n"), "--dry-run"]),  # test_sweeps.py has a cluster
        "--step": "--step 2",
    }
    _, compared, _, submitted, *of_others = walk(commands(page("experiments.md")), additions)
    assert compared.startswith("A: rollout.n=4 (seed 1)\nB: rollout.n=8 (seed 1)\n") and "not covered" in compared
    assert "Sweep of 6 run(s)" in submitted and "--array=0,1,2,3,4,5%2" in submitted
    assert [each.splitlines()[:4] for each in of_others] == [compared.splitlines()[:4]] * 2


def test_migrating(walk, tmp_path, tiny_models):
    (tmp_path / "config_demo.yaml").write_text(yaml.safe_dump(DEMO))
    shutil.copytree(tiny_models("qwen_instruct"), tmp_path / DEMO["model_name_or_path"])
    write_sums(tmp_path / DEMO["dataset_name"], range(340))
    converted, checked = walk([*commands(page("migrating.md")), "nanoverl check demo.yaml"])
    assert "Not the same as in TRL" in converted and "No mistakes found" in checked
