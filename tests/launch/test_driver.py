"""The process that makes the check and then drives Ray."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from run_tools import prepared, small

from nanoverl.check import cleared
from nanoverl.config import compose
from nanoverl.config.environment import restoring_environment
from nanoverl.driver import started_driver
from nanoverl.errors import InputError, RunError

pytestmark = pytest.mark.slow

RESTLESS = """
import os
from nanoverl import grade_code

os.chdir("/")
os.environ["RESTLESS"] = "1"
assert grade_code("```python\\nprint(1)\\n```", {"inputs": [""], "outputs": ["1"]}).correct

def term(rollout):
    return 0.0
"""


@pytest.fixture
def driver():
    with started_driver() as started:
        yield started


def run(code):
    return exec, code, {}


def wait_for_end(driver):
    while not driver.has_ended():
        time.sleep(0.01)


def test_functions_run_in_order_in_one_process_whose_output_is_no_reply(driver, capfd):
    driver.begin(*run("import sys; print('noise'); sys.kept = 'x' * 1_000_000"))
    assert driver.call(eval, "len(__import__('sys').kept)") == 1_000_000
    assert driver.call(os.getpid) == driver.call(os.getpid) != os.getpid()
    assert capfd.readouterr() == ("", "")


def test_a_python_that_prints_as_it_starts_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with started_driver() as driver:
        assert driver.call(len, "abc") == 3


def test_ctrl_c_lets_the_function_tidy_up(driver, tmp_path):
    tidied = tmp_path / "tidied"
    code = f"import os, time\ntry: os.kill({os.getpid()}, 2); time.sleep(600)\nfinally: open({str(tidied)!r}, 'w')"
    with pytest.raises(KeyboardInterrupt):
        driver.call(*run(code))
    assert tidied.exists()


def test_the_check_leaves_the_driver_as_it_was(tmp_path, tiny_models, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    for name, value in {"TMPDIR": str(scratch), "NCCL_DEBUG": "INFO"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "restless.py").write_text(RESTLESS)
    rows = [{"problem": f"Print {n}.", "tests": {"inputs": [""], "outputs": [str(n)]}} for n in range(10)]
    settings = small(tiny_models(), prepared(tmp_path, "train", rows[:8]), prepared(tmp_path, "val", rows[8:]))
    settings += ["nanoverl.rewards.code=1", f"nanoverl.rewards.mine.fn={tmp_path / 'restless.py'}:term"]
    with restoring_environment(), cleared(compose("quickstart", settings), print, False) as (plan, driver):
        assert plan.steps == 2 and plan.grader
        assert driver.call(os.getcwd) == os.getcwd()
        assert [driver.call(os.getenv, name) for name in ("RESTLESS", "NCCL_DEBUG")] == [None, "INFO"]
        assert not list(scratch.glob("nanoverl-sandbox-*"))
        [fork_server] = psutil.Process(driver.call(os.getpid)).children()
        assert "nanoverl.driver" in fork_server.cmdline()


def test_it_finds_the_modules_that_the_launcher_finds(tmp_path, monkeypatch):
    (tmp_path / "beside_the_launcher.py").write_text("value = 7")
    monkeypatch.syspath_prepend(tmp_path)
    with started_driver() as driver:
        assert driver.call(eval, "__import__('beside_the_launcher').value") == 7


@pytest.mark.parametrize("how", ["call", "begin", "end_with"])
@pytest.mark.parametrize(
    ("code", "kind", "cause"),
    [
        ("from nanoverl.errors import Mistake; raise Mistake('a-code', 'why')", InputError, r"^why \[a-code\]$"),
        ("from nanoverl.errors import RunError; raise RunError('y' * 200_000)", RunError, "^y{200000}$"),
        ("open('/no/such/file')", RunError, "/no/such/file"),
        ("1 / 0", RuntimeError, "(?s)Traceback.*ZeroDivisionError"),
        ("import os; os.kill(os.getpid(), 9)", RunError, "killed by signal 9"),
        ("raise SystemExit('last words')", RunError, "exit code 1. last words"),
    ],
)
def test_a_failure_reaches_the_launcher_with_its_cause(driver, how, code, kind, cause):
    with pytest.raises(kind, match=cause):
        getattr(driver, how)(*run(code))
        driver.call(len, "x" * 1_000_000) if how == "begin" else wait_for_end(driver)


def test_what_it_has_started_ends_with_it(driver):
    child = driver.call(os.spawnlp, os.P_NOWAIT, "sleep", "sleep", "600")
    assert not driver.has_ended()
    driver.end_with(os.getpid)
    wait_for_end(driver)
    assert not psutil.pid_exists(child)


def test_it_ends_with_the_block_also_when_it_is_busy():
    with started_driver() as driver:
        pid = driver.call(os.getpid)
        driver.begin(signal.pause)
    assert not psutil.pid_exists(pid)


def test_the_launcher_imports_neither_torch_nor_verl():
    code = "import sys, nanoverl.check, nanoverl.launch.train; print({'torch', 'verl', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
