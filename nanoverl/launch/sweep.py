"""`train --multirun`: the arms one after another, or the one that is this job's of an array."""

import contextlib
import os
import signal
from functools import partial
from pathlib import Path

from nanoverl.check import cleared
from nanoverl.config.cluster import slurm_allocation
from nanoverl.config.environment import restoring_environment
from nanoverl.config.sweep import Arm
from nanoverl.errors import InputError, Interrupted, RunError
from nanoverl.experiments.methods import read_methods
from nanoverl.experiments.verdict import compare_methods
from nanoverl.experiments.words import verdict_text
from nanoverl.launch.arms import Sweep, check_arms, listed
from nanoverl.launch.console import say
from nanoverl.launch.signals import Signals, catching_signals
from nanoverl.launch.slurm import requeue
from nanoverl.launch.stages import Checked, check_here
from nanoverl.launch.train import train
from nanoverl.report import write_report
from nanoverl.runs.folder import locked
from nanoverl.runs.sweeps import add_arms, read_arms


def train_sweep(sweep: Sweep, *, verbose: bool = False) -> None:
    with catching_signals() as signals, contextlib.ExitStack() as stack:
        mine = _arms_of_job(sweep)
        # A sweep that is on record has passed, and a job of its array is paid for.
        is_known = mine != sweep.arms and {arm.name for arm in sweep.arms} <= read_arms(sweep.folder).keys()
        check = partial(check_here, sft=sweep.sft, about_to_train=True)
        checked = check_arms(sweep, mine if is_known else sweep.arms, check)
        if mine == sweep.arms:
            stack.enter_context(locked(sweep.folder))
        add_arms(sweep.folder, sweep.arms)
        failures = {}
        for arm in (arm for arm in mine if _has_work(checked[arm.name])):
            _leave_if_asked(signals)
            say(f"\nRun {sweep.arms.index(arm) + 1} of {len(sweep.arms)}: {arm.name}")
            try:
                _train_arm(sweep, arm, signals, verbose)
            except (InputError, RunError, OSError) as error:
                failures[arm.name] = str(error).splitlines()[0]
                say(f"error: {error}")
        _sum_up(sweep.folder)
    if failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in failures.items())
        raise RunError(f"{len(failures)} of {len(mine)} run(s) failed. The same command tries them again{causes}")


def _train_arm(sweep: Sweep, arm: Arm, signals: Signals, verbose: bool) -> None:
    with restoring_environment() as users_environment, cleared(sweep.composed(arm), say, verbose) as (plan, driver):
        train(plan, driver, signals, users_environment, verbose=verbose)


def _has_work(checked: Checked) -> bool:
    """A finished run may still owe an export or an upload."""
    block = checked.plan.config.nanoverl
    return not checked.finished or any((*block.keep_models.values(), block.on_save.push, block.on_save.command))


def _arms_of_job(sweep: Sweep) -> list[Arm]:
    if not (slurm_allocation() and (task := os.environ.get("SLURM_ARRAY_TASK_ID"))):
        return sweep.arms
    remedy = f"Submit it with --array=0-{len(sweep.arms) - 1}, or with `nanoverl submit --multirun`"
    if int(task) >= len(sweep.arms):
        raise InputError(f"this is job {task} of its array, and the sweep has {len(sweep.arms)} run(s). {remedy}")
    first, last = (int(os.environ.get(f"SLURM_ARRAY_TASK_{end}", task)) for end in ("MIN", "MAX"))
    outside = [*sweep.arms[:first], *sweep.arms[last + 1 :]]
    if missed := [arm.name for arm in outside if not (sweep.folder / arm.name).exists()]:
        say(f"warning: this array has no job for {listed(missed)}. {remedy}")
    return [sweep.arms[int(task)]]


def _leave_if_asked(signals: Signals) -> None:
    """A request that came in an arm's last step, or during the check, has stopped nothing yet."""
    if not signals.received:
        return
    if signals.received[0] == signal.SIGUSR1 and (job := slurm_allocation()):
        say(f"Requeueing job {job.job}.")
        requeue(job)
    raise Interrupted("Stopped between two runs. The same command goes on.", signals.received[0])


def _sum_up(folder: Path) -> None:
    """A sweep without validation, or one that is not far enough, has no verdict, and that is no failure."""
    try:
        say(f"\nReport of the sweep: {write_report([folder]).path}")
        say(verdict_text(compare_methods(read_methods([folder]))))
    except (InputError, OSError) as error:
        say(f"note: no verdict, as {error}")
