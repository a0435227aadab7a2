"""Reads the README and the docs: their fenced blocks, and the commands in them, which it also runs."""

import os
import re
import shlex
import sys
from pathlib import Path

from run_tools import ROOT, launch

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
PROGRAMS = Path(sys.executable).parent
FENCED = re.compile(r"^(`{3,})(\w*)\n(.*?)^\1$", re.MULTILINE | re.DOTALL)


def blocks(text, language):
    return [body for _, kind, body in FENCED.findall(text) if kind == language]


def commands(text):
    """Each command on one line, without its comment."""
    lines = (line for block in blocks(text, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [re.sub(r"\s+# .*", "", line) for line in lines if shlex.split(line, comments=True)]


def section(page, heading):
    """From the heading to the next one of the second level."""
    return page.read_text().split(f"# {heading}\n")[1].split("\n## ")[0]


def run_all(folder, lines, additions, programs=PROGRAMS):
    """Returns what each printed. `additions` go after the commands that contain their keys."""
    printed = []
    for line in lines:
        command = " ".join([line, *(more for cue, more in additions.items() if cue in line)])
        path = os.pathsep.join(map(str, (programs, os.environ["PATH"])))
        outcome = launch(folder, "bash", "-c", command, PATH=path, HF_HUB_OFFLINE="1")
        assert (outcome.code, outcome.survivors) == (0, []), f"{command}\n{outcome.stdout}\n{outcome.stderr}"
        printed.append(outcome.stdout)
    assert not (folder / "escapes.txt").exists()
    return printed
