import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nanoverl.grading import workers
from nanoverl.grading.workers import WorkerError, WorkerPool, WorkerTimeout

pytestmark = pytest.mark.slow


def make_pool(**options):
    """Workers that evaluate this file's own snippets. Built from builtins, so that they needn't import this file."""
    return WorkerPool(eval, "lambda code: eval(code, {name: __import__(name) for name in ('os', 'time')})", **options)


@pytest.fixture
def pool():
    pool = make_pool(size=1, memory_mib=128)
    yield pool
    pool.close()


def test_a_worker_is_reused_even_after_an_exception(pool):
    worker = pool.call("os.getpid()", seconds=30)
    with pytest.raises(WorkerError, match="ZeroDivisionError"):
        pool.call("1 / 0", seconds=30)
    assert pool.call("os.getpid()", seconds=30) == worker != os.getpid()


def test_calls_wait_for_a_busy_worker_until_their_patience_ends(monkeypatch):
    def workers_for(calls, code):
        pool = make_pool(size=4)
        with ThreadPoolExecutor(calls) as threads:
            return len(set(threads.map(lambda _: pool.call(code, seconds=30), range(calls))))

    monkeypatch.setattr(workers, "WARMING_SECONDS", 30)
    monkeypatch.setattr(workers, "PATIENT_SECONDS", 30)
    assert workers_for(32, "os.getpid()") == 1
    monkeypatch.setattr(workers, "PATIENT_SECONDS", 0.01)
    assert workers_for(6, "time.sleep(1) or os.getpid()") == 4


def test_a_first_call_that_hangs_does_not_hold_up_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "WARMING_SECONDS", 0.01)
    pool, gate = make_pool(size=2), tmp_path / "gate"
    os.mkfifo(gate)
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(pool.call, f"open({str(gate)!r}).read()", seconds=30)
        with gate.open("w") as writing:
            assert pool.call("1 + 1", seconds=30) == 2
            monkeypatch.setattr(workers, "WARMING_SECONDS", 600)  # which only the first to wait has to sit out
            assert pool.call("1 + 2", seconds=30) == 3
            writing.write("late")
        assert first.result() == "late"


def test_a_pool_goes_on_after_all_workers_were_stopped(pool):
    worker = pool.call("os.getpid()", seconds=30)
    workers.stop_workers()
    assert not psutil.pid_exists(worker)
    assert pool.call("1 + 1", seconds=30) == 2


@pytest.mark.parametrize(
    ("code", "limits"),
    [("time.sleep(60)", {"seconds": 0.2}), ("sum(range(10**15))", {"seconds": 60, "cpu_seconds": 0.1})],
)
@pytest.mark.slow
def test_a_late_worker_is_ended_and_replaced(pool, code, limits):
    worker = pool.call("os.getpid()", seconds=30)
    with pytest.raises(WorkerTimeout):
        pool.call(code, **limits)
    assert not psutil.pid_exists(worker)
    assert pool.call("1 + 1", seconds=30) == 2


def test_idle_time_is_not_processor_time(pool):
    assert pool.call("time.sleep(0.4)", seconds=30, cpu_seconds=0.2) is None


@pytest.mark.slow
def test_waiting_for_a_worker_does_not_count(pool):
    with ThreadPoolExecutor(12) as threads:
        results = threads.map(lambda number: pool.call(f"time.sleep(0.1) or {number}", seconds=1), range(12))
    assert list(results) == list(range(12))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_memory_is_capped(pool):
    with pytest.raises(WorkerError, match="MemoryError"):
        pool.call("len(bytearray(1 << 29))", seconds=30)


def test_a_crash_is_an_error_and_not_a_timeout(pool):
    with pytest.raises(WorkerError, match="exit code 3"):
        pool.call("os._exit(3)", seconds=30)
    assert pool.call("print('noise') or 2", seconds=30) == 2


def test_a_worker_that_died_while_idle_is_replaced(pool):
    worker = pool.call("os.getpid()", seconds=30)
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert pool.call("2", seconds=30) == 2


def test_a_failed_start_names_its_cause():
    with pytest.raises(WorkerError, match=r"could not start.*ValueError"):
        WorkerPool(int, "x", size=1).call(seconds=30)


def test_a_forked_child_gets_its_own_workers(pool):
    worker = pool.call("os.getpid()", seconds=30)
    if (child := os.fork()) == 0:
        try:
            os._exit(pool.call("os.getppid()", seconds=30) != os.getpid())
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert pool.call("os.getpid()", seconds=30) == worker


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_workers_end_with_their_parent(ending):
    script = (
        "import os; from nanoverl.grading.workers import WorkerPool;"
        "pool = WorkerPool(eval, '__import__(\"os\").getpid', size=1);"
        f"print(pool.call(seconds=30), flush=True); {ending}"
    )
    worker = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=60).stdout)
    for _ in range(200):
        try:
            if psutil.Process(worker).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.05)
    pytest.fail("the worker outlived its parent")
