"""A sweep up to its launch. test_sweeps.py trains."""

import re
import shlex
import signal

import pytest
from built_runs import save
from run_tools import A

from nanoverl.config.cluster import pretend_allocation
from nanoverl.errors import RunError
from nanoverl.launch import slurm, sweep
from nanoverl.launch.arms import plan_sweep
from nanoverl.runs.folder import write_run
from nanoverl.runs.sweeps import read_arms

pytestmark = pytest.mark.slow

SEEDS = "nanoverl.seed=1,2,3"


@pytest.fixture
def train(check, tmp_path, monkeypatch):
    """Everything but the training itself, in whose place stands `act`."""

    def run(*overrides, act=lambda signals, seed: None, command="train"):
        seeds = []

        def in_place_of_training(whole, arm, signals, verbose):
            seeds.append(whole.composed(arm).config.nanoverl.seed)
            act(signals, seeds[-1])

        monkeypatch.setattr(sweep, "_train_arm", in_place_of_training)
        result = check("-m", f"trainer.default_local_dir={tmp_path}", *overrides, command=command)
        return result, seeds

    return run


def test_a_sweep_has_its_own_folder_beside_the_recipes_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(plan_sweep("quickstart", [SEEDS], None).folder) == "runs/quickstart_sweep"
    assert str(plan_sweep("quickstart", [SEEDS, "hydra.sweep.dir=there"], None).folder) == "there"
    named = plan_sweep("quickstart", [SEEDS, "trainer.experiment_name=mine"], None)
    trainer = named.composed(named.arms[1]).config.trainer
    assert (trainer.default_local_dir, trainer.experiment_name) == ("runs/mine/seed-2", "mine_seed-2")


def test_the_mistakes_of_all_arms_come_before_the_first_starts(train, tmp_path):
    result, seeds = train(f"{A}.rollout.top_p=1,7", "data.train_batch_size=4,400")
    assert (result.code, seeds, list(tmp_path.iterdir())) == (2, [], [])
    assert result.errors["out-of-range"].startswith("top_p-7_train_batch_size-4, top_p-7_train_batch_size-400: ")
    assert len(result.errors) > 1


def test_a_swept_value_that_is_replaced_is_refused(train):
    result, _ = train(f"{A}.rollout.tensor_model_parallel_size=1,2", command="check")
    assert "arms-alike" in result.errors


def test_a_folder_holds_one_sweep_to_which_arms_can_be_added(train, tmp_path):
    assert train("nanoverl.seed=1,2")[1] == [1, 2] and train("nanoverl.seed=3")[1] == [3]
    assert list(read_arms(tmp_path)) == ["seed-1", "seed-2", "seed-3"]
    assert "holds a sweep over nanoverl.seed" in train(f"{A}.rollout.n=2,4")[0].err
    assert "depends on a swept key" in train(SEEDS, "trainer.default_local_dir=s${nanoverl.seed}")[0].err
    write_run(tmp_path, "finished")
    assert "holds a single run" in train(SEEDS)[0].err


def test_an_arm_that_is_beyond_repair_holds_up_no_other(train, tmp_path):
    write_run(tmp_path / "seed-1", "failed")
    save(tmp_path / "seed-1", 1)
    (tmp_path / "seed-1/global_step_1/data.pt").unlink()

    def fail_first(signals, seed):
        if seed == 1:
            raise RunError("no whole checkpoint")

    result, seeds = train(SEEDS, act=fail_first)
    assert (result.code, seeds) == (1, [1, 2, 3]) and result.warnings["no-whole-checkpoint"].startswith("seed-1: ")
    assert "1 of 3 run(s) failed" in result.err


def test_a_signal_in_an_arms_last_step_keeps_the_next_from_starting(train):
    result, seeds = train(SEEDS, act=lambda signals, seed: signals.received.append(signal.SIGINT))
    assert (result.code, seeds) == (130, [1])


def test_a_job_of_an_array_takes_its_own_arm_and_requeues_only_itself(train, monkeypatch):
    array = {"JOB_ID": "7", "TASK_ID": "1", "TASK_MIN": "1", "TASK_MAX": "3"}
    for name, value in (pretend_allocation(1, 0) | {f"SLURM_ARRAY_{key}": each for key, each in array.items()}).items():
        monkeypatch.setenv(name, value)
    result, seeds = train(SEEDS)
    assert seeds == [2] and "this array has no job for seed-1" in result.out
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    assert "--array=0-2" in train(SEEDS)[0].err
    monkeypatch.setattr(slurm, "call", lambda *words: seeds.append(words))
    slurm.requeue(slurm.Allocation("7", "one", 1, 0))
    assert seeds[-1] == ("scontrol", "requeue", "7_3")


def test_submit_makes_an_array_for_each_size(train):
    result, _ = train("nanoverl.seed=1,2", "trainer.nnodes=1,2", "--dry-run", "--array=%1", command="submit")
    jobs = [list(map(shlex.split, each)) for each in re.findall("Would submit `(.*)` with (.*)", result.out)]
    assert [flags[-1] for _, flags in jobs] == ["--array=0,2%1", "--array=1,3%1"], result.err
    assert "--nodes=2" in jobs[1][1] and jobs[0][0] == jobs[1][0] and "--multirun" in jobs[0][0]
    assert "--array=%4" in train(SEEDS, "--dry-run", "--array=0-2", command="submit")[0].err
