"""nanoverl as it is installed for use: outside the checkout, in a path with spaces, by a user who is not root."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from conftest import missing
from installing import install
from run_tools import ROOT, A, launch, prepared, small, sums
from tiny_model import build_tiny_model, teach

from nanoverl.config import compose

pytestmark = pytest.mark.slow

NOBODY = 65534


@pytest.fixture
def home():
    """Not under pytest's folder, which only its owner may enter."""
    with tempfile.TemporaryDirectory(prefix="a home with spaces ") as folder:
        yield Path(folder)


def as_a_plain_user(home):
    """What to put before a command. Root becomes nobody, who may still read a Python that lies in root's home."""
    if os.geteuid():
        return []
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home], check=True)
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    for prefix in (user, user + reading):
        if not subprocess.run([*prefix, "env", sys.executable, "-c", "import yaml"], capture_output=True).returncode:
            return prefix
    missing("no user but root can run this Python")


def coding_model(folder):
    """It gives every task one of three answers: a box, a right program or a wrong one."""
    from transformers import AutoTokenizer

    model = build_tiny_model(folder, "qwen_base")
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.chat_template = compose("r1_zero_code").config[A].model.custom_chat_template
    tokenizer.save_pretrained(model)
    answers = ("\\boxed{1}", "```py\nprint(1)\n```", "```py\nprint(2)\n```")
    responses = [f"a\n</think>\n<answer>\n{each}\n</answer>" for each in answers]
    return teach(model, [f"Task {n}" for n in range(8)], responses)


def test_the_wheel_holds_every_file_of_the_package(source, wheel):
    files = {str(path.relative_to(source)) for path in (source / "nanoverl").rglob("*") if path.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files


@pytest.mark.full
def test_a_git_url_installs_the_files_of_the_wheel(home, source, wheel):
    packages = next(install(home, f"git+{source.as_uri()}").parent.parent.glob("lib/python*/site-packages"))
    files = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert all((packages / name).read_bytes() == zipfile.ZipFile(wheel).read(name) for name in files)


@pytest.mark.full
@pytest.mark.trains
def test_r1_zero_code_trains_on_a_file_that_mixes_math_and_code(home, wheel):
    nanoverl, folder = install(home, wheel), home / "my work"
    folder.mkdir()
    kinds = {"answer": "1"}, {"tests": {"inputs": ["", ""], "outputs": ["1", "1"]}}
    rows = prepared(folder, "mixed", [{"problem": f"Task {n}", **kinds[n % 2]} for n in range(8)])
    settings = small(coding_model(home / "a model"), rows, prepared(folder, "val", sums(2, start=50)))
    command = [*as_a_plain_user(home), nanoverl, "train", "r1_zero_code", *settings, "data.max_response_length=64"]
    outcome = launch(folder, *command, HOME=str(home), HF_HOME=str(home / "hub"), PYTHONNOUSERSITE="1").succeeded()
    assert [row["step"] for row in outcome.metrics] == [0, 1, 2]
    assert all((outcome.run / name).stat().st_uid for name in ("report.html", "model/model.safetensors"))
    assert str(ROOT / "nanoverl") not in (outcome.run / "config.yaml").read_text()

    rollouts = outcome.rollouts()
    paid = {(row["terms"]["accuracy"], row["terms"]["weighted_binary_code"]) for row in rollouts}
    assert paid == {(0, None), (1, None), (None, 0), (None, 1.1)}
    assert all("print(1)" in row["response"] for row in rollouts if row["tests"] and row["status"] == "correct")
