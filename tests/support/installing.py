"""The package as a user gets it: a wheel, or a git repository, installed in a new environment."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from run_tools import ROOT

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A git repository of the working tree's package."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "nanoverl", folder / "nanoverl", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    if not shutil.which("git"):
        from conftest import missing

        missing("git is not installed")
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init", "--quiet"], ["add", "."], [*identity, "commit", "--quiet", "--message=All"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


def install(home, requirement):
    """A new environment, which borrows the dependencies of this one. Returns its `nanoverl` command."""
    venv = home / "my env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = next(venv.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run(
        [venv / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement], check=True
    )
    found = subprocess.check_output([venv / "bin/python", "-c", "import nanoverl; print(nanoverl.__file__)"], cwd=home)
    assert Path(found.decode()).is_relative_to(packages)
    return venv / "bin/nanoverl"


@pytest.fixture(scope="session")
def wheels_programs(wheel, tmp_path_factory):
    """The `bin` folder of an environment that has the wheel, and can't see the checkout."""
    return install(tmp_path_factory.mktemp("installed"), wheel).parent
